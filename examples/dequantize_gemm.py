"""A GEMM whose weights are 4-bit integers, two to a byte, with a scale for each group, unpacked in registers."""

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
import tilewright.language as T


def unpack(byte, half):
    """Weights are stored with 8 added, the even one in the low half."""
    return T.cast(((byte >> (half * 4)) & 15) - 8, "float16")


@tw.jit(out_idx=[-1])
def dequantize_gemm(M, N, K, group=128, block_m=128, block_n=128, block_k=128):
    assert group % block_k == 0

    @T.prim_func
    def main(
        X: T.Tensor((M, K), "float16"),
        Packed: T.Tensor((N, K // 2), "uint8"),
        Scales: T.Tensor((N, K // group), "float16"),
        Y: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=256) as (bx, by):
            x = T.alloc_shared((block_m, block_k), "float16")
            packed = T.alloc_shared((block_n, block_k // 2), "uint8")
            weights = T.alloc_fragment((block_n, block_k), "float16")
            # The product is transposed, because tensor cores take only their first operand from registers.
            y = T.alloc_fragment((block_n, block_m), "float32")
            staged = T.alloc_shared((block_m, block_n), "float16")
            T.clear(y)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=3):
                T.copy(X[by * block_m, k * block_k], x)
                T.copy(Packed[bx * block_n, k * block_k // 2], packed)
                for i, j in T.Parallel(block_n, block_k):
                    weights[i, j] = unpack(packed[i, j // 2], j % 2) * Scales[bx * block_n + i, k * block_k // group]
                T.gemm(weights, x, y, transpose_B=True)
            T.transpose(y, staged)
            T.copy(staged, Y[by * block_m, bx * block_n])

    return main


if __name__ == "__main__":
    choose_target(__doc__)
    M, N, K, group = 100, 256, 512, 128
    x, scales = normal(M, K), normal(N, K // group)
    nibbles = np.random.default_rng(1).integers(0, 16, (N, K), np.uint8)
    weights = (nibbles.astype(np.float16) - 8) * scales.repeat(group, 1)
    result = call(dequantize_gemm(M, N, K, group), x, nibbles[:, 0::2] | nibbles[:, 1::2] << 4, scales)
    check("4-bit GEMM", result, x.astype(np.float64) @ weights.astype(np.float64).T, 2**-11)
