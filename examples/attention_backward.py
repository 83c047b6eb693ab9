"""The gradients of causal attention. A block owns a tile of keys and values, and adds its share of dQ atomically."""

import math

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T


@tw.jit(out_idx=[-3, -2, -1])
def attention_backward(heads, length, dim, block_keys=128, block_queries=64, dtype="float16"):
    shape = (heads, length, dim)
    scale = 1 / math.sqrt(dim)
    log2e = math.log2(math.e)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Out: T.Tensor(shape, dtype),
        dOut: T.Tensor(shape, dtype),
        LogSum: T.Tensor((heads, length), "float32"),
        dQ: T.Tensor(shape, "float32"),
        dK: T.Tensor(shape, dtype),
        dV: T.Tensor(shape, dtype),
    ):
        Delta = T.alloc_global((heads, length), "float32")

        with T.Kernel(T.ceildiv(length, block_queries), heads) as (m, h):
            products = T.alloc_fragment((block_queries, dim), "float32")
            sums = T.alloc_fragment((block_queries,), "float32")
            for i, j in T.Parallel(block_queries, dim):
                row = m * block_queries + i
                products[i, j] = T.float32(Out[h, row, j]) * dOut[h, row, j]
                dQ[h, row, j] = 0
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, Delta[h, m * block_queries])

        with T.Kernel(T.ceildiv(length, block_keys), heads, threads=256) as (n, h):
            k = T.alloc_shared((block_keys, dim), dtype)
            v = T.alloc_shared((block_keys, dim), dtype)
            q = T.alloc_shared((block_queries, dim), dtype)
            d_out = T.alloc_shared((block_queries, dim), dtype)
            log_sum = T.alloc_shared((block_queries,), "float32")
            delta = T.alloc_shared((block_queries,), "float32")
            # Scores and their gradients are held with a key to each row.
            p = T.alloc_fragment((block_keys, block_queries), "float32")
            dp = T.alloc_fragment((block_keys, block_queries), "float32")
            p_narrow = T.alloc_fragment((block_keys, block_queries), dtype)
            ds = T.alloc_fragment((block_keys, block_queries), dtype)
            ds_shared = T.alloc_shared((block_keys, block_queries), dtype)
            dk = T.alloc_fragment((block_keys, dim), "float32")
            dv = T.alloc_fragment((block_keys, dim), "float32")
            dq = T.alloc_fragment((block_queries, dim), "float32")

            T.copy(K[h, n * block_keys, 0], k)
            T.copy(V[h, n * block_keys, 0], v)
            T.clear(dk)
            T.clear(dv)
            for m in T.Pipelined(n * block_keys // block_queries, T.ceildiv(length, block_queries), num_stages=2):
                T.copy(Q[h, m * block_queries, 0], q)
                T.copy(dOut[h, m * block_queries, 0], d_out)
                T.copy(LogSum[h, m * block_queries], log_sum)
                T.copy(Delta[h, m * block_queries], delta)
                T.gemm(k, q, p, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                T.gemm(v, d_out, dp, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(block_keys, block_queries):
                    weight = T.exp2(p[i, j] * (scale * log2e) - log_sum[j] * log2e)
                    p[i, j] = T.if_then_else(n * block_keys + i <= m * block_queries + j, weight, 0)
                T.copy(p, p_narrow)
                T.gemm(p_narrow, d_out, dv, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(block_keys, block_queries):
                    ds[i, j] = p[i, j] * (dp[i, j] - delta[j]) * scale
                T.gemm(ds, q, dk, policy=T.GemmWarpPolicy.FullRow)
                T.copy(ds, ds_shared)
                T.gemm(ds_shared, k, dq, transpose_A=True, clear_accum=True)
                T.atomic_add(dQ[h, m * block_queries, 0], dq)
            T.copy(dk, dK[h, n * block_keys, 0])
            T.copy(dv, dV[h, n * block_keys, 0])

    return main


if __name__ == "__main__":
    choose_target(__doc__)
    shape = (2, 200, 64)
    arrays = [normal(*shape) for _ in range(4)]
    q, k, v, d_out = (array.astype(np.float64) for array in arrays)
    scores = np.where(np.tri(shape[1], dtype=bool), q @ k.mT / math.sqrt(shape[2]), -np.inf)
    p = softmax(scores)
    out, log_sum = (p @ v).astype(np.float16), np.log(np.exp(scores).sum(-1)).astype(np.float32)
    ds = p * (d_out @ v.mT - (out * d_out).sum(-1, keepdims=True)) / math.sqrt(shape[2])

    gradients = call(attention_backward(*shape), *arrays[:3], out, arrays[3], log_sum)
    for name, result, exact in zip(("dQ", "dK", "dV"), gradients, (ds @ k, ds.mT @ q, p.mT @ d_out), strict=True):
        check(name, result, exact, 5e-3)
