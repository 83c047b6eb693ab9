"""A GEMM for a mixture of experts: each group of rows, of a size known only at run time, has its own weights."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit
def grouped_gemm(X, W, Offsets, block_m=128, block_n=128, block_k=64):
    groups, K, N = T.const("groups, K, N")
    rows = T.dynamic("rows")
    X: T.Tensor((rows, K), T.float16)
    W: T.Tensor((groups, K, N), T.float16)
    Offsets: T.Tensor((groups + 1,), T.int32)
    Y = T.empty((rows, N), T.float16)

    # Each group may end in a partial tile, so this many rows of tiles are always enough.
    with T.Kernel(T.ceildiv(N, block_n), rows // block_m + groups, threads=256) as (bx, by):
        x = T.alloc_shared((block_m, block_k), T.float16)
        w = T.alloc_shared((block_k, block_n), T.float16)
        y = T.alloc_fragment((block_m, block_n), T.float32)
        group = T.alloc_var(T.int32)
        tile = T.alloc_var(T.int32, by)
        while group < groups:
            tiles = T.ceildiv(Offsets[group + 1] - Offsets[group], block_m)
            if tile < tiles:
                break
            tile -= tiles
            group += 1

        expert = group
        if expert < groups:
            first, end = Offsets[expert] + tile * block_m, Offsets[expert + 1]
            T.clear(y)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
                T.copy(X[first, k * block_k], x)
                T.copy(W[expert, k * block_k, bx * block_n], w)
                T.gemm(x, w, y)
            T.copy(y, Y[first:end, bx * block_n : (bx + 1) * block_n])
    return Y


if __name__ == "__main__":
    choose_target(__doc__)
    sizes = [70, 0, 200, 128, 1]
    x, w = normal(sum(sizes), 192), normal(len(sizes), 192, 136)
    offsets = np.cumsum([0, *sizes], dtype=np.int32)
    parts = np.split(x.astype(np.float64), offsets[1:-1])
    exact = np.vstack([part @ weights.astype(np.float64) for part, weights in zip(parts, w, strict=True)])
    check("grouped GEMM", call(grouped_gemm, x, w, offsets), exact, 2**-11)
