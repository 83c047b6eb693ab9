"""Causal attention over a sliding window, with grouped heads and a sink for each head.

A sink is a learnt score that takes its share of the softmax and has no value. The running maximum starts there.
"""

import math

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T


@tw.jit
def window_attention(Q, K, V, Sinks, window, block_M=128, block_N=64):
    batch, heads, kv_heads, length, dim = T.const("batch, heads, kv_heads, length, dim")
    Q: T.Tensor((batch, heads, length, dim), T.float16)
    K: T.Tensor((batch, kv_heads, length, dim), T.float16)
    V: T.Tensor((batch, kv_heads, length, dim), T.float16)
    Sinks: T.Tensor((heads,), T.float32)
    Out = T.empty((batch, heads, length, dim), T.float16)
    assert heads % kv_heads == 0
    group, scale = heads // kv_heads, dim**-0.5 * math.log2(math.e)

    with T.Kernel(T.ceildiv(length, block_M), heads, batch) as (bx, head, b):
        q = T.alloc_shared((block_M, dim), T.float16)
        k = T.alloc_shared((block_N, dim), T.float16)
        v = T.alloc_shared((block_N, dim), T.float16)
        scores = T.alloc_fragment((block_M, block_N), T.float32)
        weights = T.alloc_fragment((block_M, block_N), T.float16)
        out = T.alloc_fragment((block_M, dim), T.float32)
        top = T.alloc_fragment((block_M,), T.float32)
        decay = T.alloc_fragment((block_M,), T.float32)
        total = T.alloc_fragment((block_M,), T.float32)
        T.copy(Q[b, head, bx * block_M, 0], q)
        T.clear(out)
        T.fill(top, Sinks[head] * dim**0.5)
        T.fill(total, 1)
        first = T.max(0, (bx * block_M - window + 1) // block_N)
        last = T.ceildiv(T.min(length, (bx + 1) * block_M), block_N)
        for step in T.Pipelined(first, last, num_stages=2):
            T.copy(K[b, head // group, step * block_N, 0], k)
            T.copy(V[b, head // group, step * block_N, 0], v)
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(block_M, block_N):
                distance = bx * block_M + i - (step * block_N + j)
                scores[i, j] = scores[i, j] if 0 <= distance < window else -T.infinity(T.float32)
            T.copy(top, decay)
            T.reduce_max(scores, top, dim=1, clear=False)
            for i, j in T.Parallel(block_M, block_N):
                scores[i, j] = T.exp2((scores[i, j] - top[i]) * scale)
            for i in T.Parallel(block_M):
                decay[i] = T.exp2((decay[i] - top[i]) * scale)
                total[i] *= decay[i]
            T.reduce_sum(scores, total, dim=1, clear=False)
            T.copy(scores, weights)
            for i, j in T.Parallel(block_M, dim):
                out[i, j] *= decay[i]
            T.gemm(weights, v, out)
        for i, j in T.Parallel(block_M, dim):
            Out[b, head, bx * block_M + i, j] = out[i, j] / total[i]
    return Out


if __name__ == "__main__":
    choose_target(__doc__)
    length, dim, window = 300, 32, 100
    q, (k, v), sinks = normal(1, 2, length, dim), normal(2, 1, 1, length, dim), 3 + normal(2, dtype="float32")
    result = call(lambda *arrays: window_attention(*arrays, window), q, k, v, sinks)
    distance = np.arange(length)[:, None] - np.arange(length)
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * dim**-0.5
    scores = np.where((distance >= 0) & (distance < window), scores, -np.inf)
    column = np.broadcast_to(sinks[:, None, None], (1, 2, length, 1))
    check("attention", result, softmax(np.concatenate([scores, column], -1))[..., :-1] @ v, 5e-3)
