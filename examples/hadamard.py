"""The orthonormal Walsh-Hadamard transform of each row, by butterflies. It spreads outliers before quantising."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit
def hadamard(X):
    width = T.const("width")
    rows = T.dynamic("rows")
    X: T.Tensor((rows, width), T.float16)
    Y = T.empty((rows, width), T.float16)
    assert width.bit_count() == 1

    with T.Kernel(rows) as row:
        x = T.alloc_fragment((width,), T.float32)
        y = T.alloc_fragment((width,), T.float32)
        T.copy(X[row, :], x)
        for stage in T.unroll(width.bit_length() - 1):
            for i in T.Parallel(width):
                y[i] = x[i ^ (1 << stage)] + (-x[i] if i & (1 << stage) else x[i])
            T.copy(y, x)
        for i in T.Parallel(width):
            Y[row, i] = x[i] * width**-0.5
    return Y


if __name__ == "__main__":
    choose_target(__doc__)
    x, matrix = normal(3, 1024), np.ones((1, 1))
    while len(matrix) < x.shape[1]:
        matrix = np.kron([[1, 1], [1, -1]], matrix) * 0.5**0.5
    check("transform", call(hadamard, x), x @ matrix, 1e-3)
