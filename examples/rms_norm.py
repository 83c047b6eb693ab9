"""RMSNorm, compiled once for each width and run on any number of rows."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit
def rms_norm(X, Gain, epsilon=1e-6, rows=4):
    width = T.const("width")
    height = T.dynamic("height")
    X: T.Tensor((height, width), T.float16)
    Gain: T.Tensor((width,), T.float16)
    Y = T.empty((height, width), T.float16)

    with T.Kernel(T.ceildiv(height, rows), threads=128) as block:
        x = T.alloc_fragment((rows, width), T.float32)
        squares = T.alloc_fragment((rows, width), T.float32)
        norm = T.alloc_fragment((rows,), T.float32)
        T.copy(X[block * rows, 0], x)
        for i, j in T.Parallel(rows, width):
            squares[i, j] = x[i, j] * x[i, j]
        T.reduce_sum(squares, norm, dim=1)
        for i in T.Parallel(rows):
            norm[i] = T.rsqrt(norm[i] / width + epsilon)
        for i, j in T.Parallel(rows, width):
            x[i, j] *= norm[i] * Gain[j]
        T.copy(x, Y[block * rows, 0])
    return Y


if __name__ == "__main__":
    choose_target(__doc__)
    x, gain = normal(37, 1024), normal(1024)
    wide = x.astype(np.float64)
    check("RMSNorm", call(rms_norm, x, gain), wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * gain, 2**-11)
