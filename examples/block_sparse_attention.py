"""Attention in which a mask says which tiles of keys each tile of queries sees. The others are never loaded."""

import math

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T


@T.macro
def softmax_step(scores, peak, total, out, scale):
    """Turns a tile of scores into weights, and rescales what has been summed so far to the new peak."""
    rows, columns = scores.shape
    decay = T.alloc_fragment((rows,), "float32")
    step_sum = T.alloc_fragment((rows,), "float32")
    T.copy(peak, decay)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(rows):
        decay[i] = T.exp2((decay[i] - peak[i]) * scale)
    for i, j in T.Parallel(rows, columns):
        scores[i, j] = T.exp2((scores[i, j] - peak[i]) * scale)
    T.reduce_sum(scores, step_sum, dim=1)
    for i in T.Parallel(rows):
        total[i] = total[i] * decay[i] + step_sum[i]
    for i, j in T.Parallel(*out.shape):
        out[i, j] *= decay[i]


@tw.jit
def block_sparse_attention(Q, K, V, Mask, block=64):
    heads, length, dim = T.const("heads, length, dim")
    assert length % block == 0, "the mask is given for whole tiles"
    Q: T.Tensor((heads, length, dim), T.float16)
    K: T.Tensor((heads, length, dim), T.float16)
    V: T.Tensor((heads, length, dim), T.float16)
    Mask: T.Tensor((heads, length // block, length // block), T.bool)
    Out = T.empty((heads, length, dim), T.float16)

    with T.Kernel(length // block, heads, threads=128) as (m, h):
        q = T.alloc_shared((block, dim), T.float16)
        k = T.alloc_shared((block, dim), T.float16)
        v = T.alloc_shared((block, dim), T.float16)
        scores = T.alloc_fragment((block, block), T.float32)
        weights = T.alloc_fragment((block, block), T.float16)
        out = T.alloc_fragment((block, dim), T.float32)
        peak = T.alloc_fragment((block,), T.float32)
        total = T.alloc_fragment((block,), T.float32)

        T.copy(Q[h, m * block, 0], q)
        T.clear(out)
        T.clear(total)
        T.fill(peak, -T.infinity(T.float32))
        for n in T.Pipelined(length // block, num_stages=2):
            if Mask[h, m, n]:
                T.copy(K[h, n * block, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                softmax_step(scores, peak, total, out, math.log2(math.e) / math.sqrt(dim))
                T.copy(scores, weights)
                T.copy(V[h, n * block, 0], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(block, dim):
            Out[h, m * block + i, j] = out[i, j] / total[i]
    return Out


if __name__ == "__main__":
    choose_target(__doc__)
    heads, tiles, dim = 2, 5, 64
    arrays = [normal(heads, tiles * 64, dim) for _ in "qkv"]
    mask = (normal(heads, tiles, tiles) > 0.3) | np.eye(tiles, dtype=bool)
    q, k, v = (array.astype(np.float64) for array in arrays)
    scores = np.where(mask.repeat(64, 1).repeat(64, 2), q @ k.mT / math.sqrt(dim), -np.inf)
    check("block-sparse attention", call(block_sparse_attention, *arrays, mask), softmax(scores) @ v, 3e-3)
