"""Causal linear attention in chunks: each attends to itself directly, and to earlier ones through a running state."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


@tw.jit
def linear_attention(Q, K, V, chunk=64, block_v=64):
    heads, dim_k, dim_v = T.const("heads, dim_k, dim_v")
    length = T.dynamic("length")
    Q: T.Tensor((length, heads, dim_k), T.float16)
    K: T.Tensor((length, heads, dim_k), T.float16)
    V: T.Tensor((length, heads, dim_v), T.float16)
    Out = T.empty((length, heads, dim_v), T.float16)

    with T.Kernel(T.ceildiv(dim_v, block_v), heads, threads=128) as (part, h):
        q = T.alloc_shared((chunk, dim_k), T.float16)
        k = T.alloc_shared((chunk, dim_k), T.float16)
        v = T.alloc_shared((chunk, block_v), T.float16)
        state = T.alloc_fragment((dim_k, block_v), T.float32)
        state_shared = T.alloc_shared((dim_k, block_v), T.float16)
        scores = T.alloc_fragment((chunk, chunk), T.float32)
        weights = T.alloc_fragment((chunk, chunk), T.float16)
        out = T.alloc_fragment((chunk, block_v), T.float32)
        columns = slice(part * block_v, (part + 1) * block_v)

        T.clear(state)
        for c in T.Pipelined(T.ceildiv(length, chunk), num_stages=2):
            T.copy(Q[c * chunk : (c + 1) * chunk, h, :], q)
            T.copy(K[c * chunk : (c + 1) * chunk, h, :], k)
            T.copy(V[c * chunk : (c + 1) * chunk, h, columns], v)
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(chunk, chunk):
                weights[i, j] = scores[i, j] if j <= i else 0
            T.gemm(weights, v, out, clear_accum=True)
            T.copy(state, state_shared)
            T.gemm(q, state_shared, out)
            T.gemm(k, v, state, transpose_A=True)
            T.copy(out, Out[c * chunk : (c + 1) * chunk, h, columns])
    return Out


if __name__ == "__main__":
    choose_target(__doc__)
    arrays = normal(200, 2, 64), normal(200, 2, 64), normal(200, 2, 128)
    q, k, v = (array.astype(np.float64).swapaxes(0, 1) for array in arrays)
    check("linear attention", call(linear_attention, *arrays), (np.tril(q @ k.mT) @ v).swapaxes(0, 1), 3e-3)
