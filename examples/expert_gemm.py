"""A warp-specialised GEMM for Hopper, with the schedule written out that the compiler finds for a plain one."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T

BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64
STAGES = 4
# Blocks that work on tiles above each other, and so load the same part of B.
CLUSTER = 2
GROUP = 128
CONSUMERS = 2


@tw.jit(out_idx=[-1])
def expert_gemm(M, N, K, clusters=66, dtype="float16"):
    """C = A B, for K > 0. The `clusters` stay resident and share out the tiles; an H100 holds 66."""
    grid = (T.ceildiv(N, BLOCK_N), T.ceildiv(M, CLUSTER * BLOCK_M))

    @T.macro
    def release(empty, step):
        """Each warpgroup tells every block of the cluster, since all of them write to this stage."""
        member = T.get_thread_binding() % GROUP
        if member < CLUSTER:
            T.barrier_arrive(empty[step % STAGES], block=member)

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(clusters * CLUSTER, threads=(1 + CONSUMERS) * GROUP, cluster=CLUSTER) as block:
            a = T.alloc_shared((STAGES, BLOCK_M, BLOCK_K), dtype)
            b = T.alloc_shared((STAGES, BLOCK_K, BLOCK_N), dtype)
            full = T.alloc_barrier([GROUP] * STAGES)
            empty = T.alloc_barrier([CONSUMERS * CLUSTER] * STAGES)
            # Both roles count their steps across tiles, so the next tile is loaded while this one is stored.
            step = T.alloc_var("int32", 0)

            with T.ws(0):
                T.set_max_nreg(40, False)
                for n, m in T.Persistent(grid, clusters, block // CLUSTER):
                    row = (m * CLUSTER + block % CLUSTER) * BLOCK_M
                    for k in T.serial(T.ceildiv(K, BLOCK_K)):
                        stage = step % STAGES
                        T.barrier_wait(empty[stage], step // STAGES % 2 ^ 1)
                        T.tma_copy(A[row, k * BLOCK_K], a[stage, :, :], barrier=full[stage])
                        T.tma_copy(B[k * BLOCK_K, n * BLOCK_N], b[stage, :, :], barrier=full[stage], multicast=True)
                        T.barrier_arrive(full[stage])
                        step += 1

            with T.ws(1, 2):
                T.set_max_nreg(232, True)
                c = T.alloc_fragment((BLOCK_M, BLOCK_N), "float32")
                for n, m in T.Persistent(grid, clusters, block // CLUSTER):
                    for k in T.serial(T.ceildiv(K, BLOCK_K)):
                        stage = step % STAGES
                        T.barrier_wait(full[stage], step // STAGES % 2)
                        T.wgmma_gemm(a[stage, :, :], b[stage, :, :], c, clear_accum=k == 0)
                        # This product stays in flight, so it is the stage before that is free.
                        T.wait_wgmma(1)
                        if k > 0:
                            release(empty, step - 1)
                        step += 1
                    T.wait_wgmma(0)
                    release(empty, step - 1)
                    T.copy(c, C[(m * CLUSTER + block % CLUSTER) * BLOCK_M, n * BLOCK_N])

    return main


if __name__ == "__main__":
    choose_target(__doc__, needs_hopper=True)
    M, N, K = 200, 264, 200
    a, b = normal(M, K), normal(K, N)
    check("expert GEMM", call(expert_gemm(M, N, K, clusters=1), a, b), a.astype(np.float64) @ b, 1e-3)
