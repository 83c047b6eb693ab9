"""A GEMM with a long K, which several blocks share. One launch clears the output; the next adds to it atomically."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit
def split_k(A, B, splits=4, block_m=128, block_n=128, block_k=64):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((K, N), T.float16)
    C = T.empty((M, N), T.float32)
    steps = T.ceildiv(K, splits * block_k)

    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m)) as (bx, by):
        T.clear(C[by * block_m : (by + 1) * block_m, bx * block_n : (bx + 1) * block_n])

    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), splits, threads=256) as (bx, by, split):
        a = T.alloc_shared((block_m, block_k), T.float16)
        b = T.alloc_shared((block_k, block_n), T.float16)
        c = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(c)
        for k in T.Pipelined(split * steps, (split + 1) * steps, num_stages=3):
            T.copy(A[by * block_m, k * block_k], a)
            T.copy(B[k * block_k, bx * block_n], b)
            T.gemm(a, b, c)
        T.atomic_add(C[by * block_m, bx * block_n], c)
    return C


if __name__ == "__main__":
    choose_target(__doc__)
    a, b = normal(120, 1000), normal(1000, 136)
    check("split-K", call(split_k, a, b), a.astype(np.float64) @ b.astype(np.float64), 1e-5)
