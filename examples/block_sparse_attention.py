"""Attention in which a mask says which tiles of keys each tile of queries sees. The others are never loaded."""

from functools import partial

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T
from tilewright.kernels import online_softmax


@tw.jit
def block_sparse_attention(Q, K, V, Mask, scale, block=64):
    heads, length, dim = T.const("heads, length, dim")
    Q: T.Tensor((heads, length, dim), T.float16)
    K: T.Tensor((heads, length, dim), T.float16)
    V: T.Tensor((heads, length, dim), T.float16)
    Mask: T.Tensor((heads, length // block, length // block), T.bool)
    Out = T.empty((heads, length, dim), T.float16)
    assert length % block == 0, "the mask is given for whole tiles"

    with T.Kernel(length // block, heads, threads=128) as (m, h):
        q = T.alloc_shared((block, dim), T.float16)
        k = T.alloc_shared((block, dim), T.float16)
        v = T.alloc_shared((block, dim), T.float16)
        scores = T.alloc_fragment((block, block), T.float32)
        weights = T.alloc_fragment((block, block), T.float16)
        out = T.alloc_fragment((block, dim), T.float32)

        T.copy(Q[h, m * block, 0], q)
        peak, total = online_softmax.begin(out)
        for n in T.Pipelined(length // block, num_stages=2):
            if Mask[h, m, n]:
                T.copy(K[h, n * block, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                online_softmax.step(scores, peak, total, out, scale)
                T.copy(scores, weights)
                T.copy(V[h, n * block, 0], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
        online_softmax.finish(peak, total, out, scale)
        T.copy(out, Out[h, m * block, 0])
    return Out


if __name__ == "__main__":
    choose_target(__doc__)
    heads, tiles, dim = 2, 5, 64
    scale = dim**-0.5
    arrays = [normal(heads, tiles * 64, dim) for _ in "qkv"]
    mask = (normal(heads, tiles, tiles) > 0.3) | np.eye(tiles, dtype=bool)
    q, k, v = (array.astype(np.float64) for array in arrays)
    scores = np.where(mask.repeat(64, 1).repeat(64, 2), q @ k.mT * scale, -np.inf)
    result = call(partial(block_sparse_attention, scale=scale), *arrays, mask)
    check("block-sparse attention", result, softmax(scores) @ v, 3e-3)
