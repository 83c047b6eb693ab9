"""Causal attention with a running softmax, so that the matrix of scores is never stored."""

import math

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T
from tilewright.kernels import online_softmax


@tw.jit(out_idx=[-1])
def attention(batch, heads, length, dim, causal=True, block_m=128, block_n=128, stages=2, threads=256, dtype="float16"):
    shape = (batch, heads, length, dim)
    scale = 1 / math.sqrt(dim)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(T.ceildiv(length, block_m), heads, batch, threads=threads) as (m, h, b):
            q = T.alloc_shared((block_m, dim), dtype)
            k = T.alloc_shared((block_n, dim), dtype)
            v = T.alloc_shared((block_n, dim), dtype)
            scores = T.alloc_fragment((block_m, block_n), "float32")
            weights = T.alloc_fragment((block_m, block_n), dtype)
            out = T.alloc_fragment((block_m, dim), "float32")

            T.copy(Q[b, h, m * block_m, 0], q)
            peak, total = online_softmax.begin(out)
            visible = T.min((m + 1) * block_m, length) if causal else length
            for n in T.Pipelined(T.ceildiv(visible, block_n), num_stages=stages):
                T.copy(K[b, h, n * block_n, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(block_m, block_n):
                    seen = n * block_n + j <= m * block_m + i if causal else n * block_n + j < length
                    scores[i, j] = T.if_then_else(seen, scores[i, j], -T.infinity("float32"))
                online_softmax.step(scores, peak, total, out, scale)
                T.copy(scores, weights)
                T.copy(V[b, h, n * block_n, 0], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
            online_softmax.finish(peak, total, out, scale)
            T.copy(out, Out[b, h, m * block_m, 0])

    return main


if __name__ == "__main__":
    choose_target(__doc__)
    shape = (1, 2, 300, 64)
    arrays = [normal(*shape) for _ in "qkv"]
    q, k, v = (array.astype(np.float64) for array in arrays)
    scores = np.where(np.tri(shape[2], dtype=bool), q @ k.mT / math.sqrt(shape[3]), -np.inf)
    check("causal attention", call(attention(*shape), *arrays), softmax(scores) @ v, 3e-3)
