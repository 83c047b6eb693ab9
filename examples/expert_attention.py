"""Attention for Hopper, scheduled by hand: each softmax runs under the product of the step before."""

import math

import numpy as np
from harness import call, check, choose_target, normal, softmax

import tilewright as tw
import tilewright.language as T
from tilewright.kernels import online_softmax

BLOCK_M, BLOCK_N = 128, 128
STAGES = 2
GROUP = 128
CONSUMERS = 2


class Ring:
    """Stages of a tile, which a producer warpgroup fills and the consumers' products read."""

    def __init__(self, shape, dtype):
        self.tiles = T.alloc_shared((STAGES, *shape), dtype)
        self.full = T.alloc_barrier([GROUP] * STAGES)
        self.empty = T.alloc_barrier([CONSUMERS] * STAGES)


@T.macro
def fill(ring, step, source):
    stage = step % STAGES
    T.barrier_wait(ring.empty[stage], step // STAGES % 2 ^ 1)
    T.tma_copy(source, ring.tiles[stage, :, :], barrier=ring.full[stage])
    T.barrier_arrive(ring.full[stage])


@T.macro
def take(ring, step):
    T.barrier_wait(ring.full[step % STAGES], step // STAGES % 2)
    return ring.tiles[step % STAGES, :, :]


@T.macro
def release(ring, step):
    if T.get_thread_binding() % GROUP == 0:
        T.barrier_arrive(ring.empty[step % STAGES])


@tw.jit(out_idx=[-1], pass_configs={"tw.fast_math": True})
def expert_attention(batch, heads, length, dim, dtype="float16"):
    shape = (batch, heads, length, dim)
    scale = 1 / math.sqrt(dim)
    steps = T.ceildiv(length, BLOCK_N)

    @T.macro
    def weigh(scores, step, peak, total):
        for i, j in T.Parallel(BLOCK_M, BLOCK_N):
            scores[i, j] = T.if_then_else(step * BLOCK_N + j < length, scores[i, j], -T.infinity("float32"))
        return online_softmax.weigh(scores, peak, total, scale)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(T.ceildiv(length, BLOCK_M), heads, batch, threads=(1 + CONSUMERS) * GROUP) as (m, h, b):
            q = T.alloc_shared((BLOCK_M, dim), dtype)
            q_full = T.alloc_barrier(GROUP)
            keys = Ring((BLOCK_N, dim), dtype)
            values = Ring((BLOCK_N, dim), dtype)

            with T.ws(0):
                T.set_max_nreg(24, False)
                T.tma_copy(Q[b, h, m * BLOCK_M, 0], q, barrier=q_full)
                T.barrier_arrive(q_full)
                for n in T.serial(steps):
                    fill(keys, n, K[b, h, n * BLOCK_N : (n + 1) * BLOCK_N, :])
                    fill(values, n, V[b, h, n * BLOCK_N : (n + 1) * BLOCK_N, :])

            with T.ws(1, 2):
                T.set_max_nreg(240, True)
                scores = T.alloc_fragment((BLOCK_M, BLOCK_N), "float32")
                weights = T.alloc_fragment((BLOCK_M, BLOCK_N), dtype)
                out = T.alloc_fragment((BLOCK_M, dim), "float32")
                peak, total = online_softmax.begin(out)

                T.barrier_wait(q_full, 0)
                T.wgmma_gemm(q, take(keys, 0), scores, transpose_B=True, clear_accum=True)
                T.wait_wgmma(0)
                release(keys, 0)
                weigh(scores, 0, peak, total)
                T.copy(scores, weights)

                for n in T.serial(1, steps):
                    T.wgmma_gemm(q, take(keys, n), scores, transpose_B=True, clear_accum=True)
                    T.wgmma_gemm(weights, take(values, n - 1), out)
                    T.wait_wgmma(1)
                    release(keys, n)
                    decay = weigh(scores, n, peak, total)
                    # Only now are `out` and `weights` free.
                    T.wait_wgmma(0)
                    release(values, n - 1)
                    T.copy(scores, weights)
                    online_softmax.rescale(out, decay)

                T.wgmma_gemm(weights, take(values, steps - 1), out)
                T.wait_wgmma(0)
                online_softmax.finish(peak, total, out, scale)
                T.copy(out, Out[b, h, m * BLOCK_M, 0])

    return main


if __name__ == "__main__":
    choose_target(__doc__, needs_hopper=True)
    shape = (1, 1, 264, 64)
    arrays = [normal(*shape) for _ in "qkv"]
    q, k, v = (array.astype(np.float64) for array in arrays)
    exact = softmax(q @ k.mT / math.sqrt(shape[3])) @ v
    check("expert attention", call(expert_attention(*shape), *arrays), exact, 3e-3)
