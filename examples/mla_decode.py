"""One decoding step of multi-head latent attention: all heads share one cache, whose rows are both keys and values.

Several blocks share each sequence, and a second launch joins their results.
"""

import math

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T
from tilewright.kernels import online_softmax


@tw.jit(out_idx=[-1])
def mla_decode(batch, heads, capacity, latent=512, rope=64, splits=2, block_h=64, block_n=64, dtype="float16"):
    scale = 1 / math.sqrt(latent + rope)

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, latent + rope), dtype),
        Cache: T.Tensor((batch, capacity, latent + rope), dtype),
        Lengths: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, latent), dtype),
    ):
        Parts = T.alloc_global((batch, splits, heads, latent), "float32")
        LogSums = T.alloc_global((batch, splits, heads), "float32")

        with T.Kernel(T.ceildiv(heads, block_h), splits, batch, threads=256) as (h, split, b):
            q = T.alloc_shared((block_h, latent), dtype)
            q_rope = T.alloc_shared((block_h, rope), dtype)
            kv = T.alloc_shared((block_n, latent), dtype)
            k_rope = T.alloc_shared((block_n, rope), dtype)
            weights = T.alloc_shared((block_h, block_n), dtype)
            scores = T.alloc_fragment((block_h, block_n), "float32")
            out = T.alloc_fragment((block_h, latent), "float32")

            T.copy(Q[b, h * block_h, 0], q)
            T.copy(Q[b, h * block_h, latent], q_rope)
            peak, total = online_softmax.begin(out)
            length = Lengths[b]
            steps = T.ceildiv(length, block_n)
            for n in T.Pipelined(steps * split // splits, steps * (split + 1) // splits, num_stages=2):
                T.copy(Cache[b, n * block_n, 0], kv)
                T.copy(Cache[b, n * block_n, latent], k_rope)
                T.gemm(q, kv, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullCol)
                T.gemm(q_rope, k_rope, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
                for i, j in T.Parallel(block_h, block_n):
                    scores[i, j] = T.if_then_else(n * block_n + j < length, scores[i, j], -T.infinity("float32"))
                online_softmax.step(scores, peak, total, out, scale)
                T.copy(scores, weights)
                T.gemm(weights, kv, out, policy=T.GemmWarpPolicy.FullCol)
            log_sum = online_softmax.finish(peak, total, out, scale)
            T.copy(out, Parts[b, split, h * block_h, 0])
            T.copy(log_sum, LogSums[b, split, h * block_h])

        online_softmax.join(Parts, LogSums, Out)

    return main


if __name__ == "__main__":
    choose_target(__doc__)
    batch, heads, capacity, latent, rope = 2, 64, 256, 512, 64
    q, cache = normal(batch, heads, latent + rope), normal(batch, capacity, latent + rope)
    lengths = np.array([230, 41], np.int32)
    scores = q.astype(np.float64) @ cache.astype(np.float64).mT / math.sqrt(latent + rope)
    weights = softmax(np.where(np.arange(capacity) < lengths[:, None, None], scores, -np.inf))
    result = call(mla_decode(batch, heads, capacity, latent, rope), q, cache, lengths)
    check("MLA decode", result, weights @ cache[..., :latent].astype(np.float64), 3e-3)
