"""A GEMM whose weights are 4-bit integers, unpacked in registers. The program is in tilewright/kernels/quantized.py."""

import functools

import numpy as np
from harness import call, check, choose_target, normal

import tilewright as tw
from tilewright.kernels import int4_matmul

if __name__ == "__main__":
    choose_target(__doc__)
    M, N, K, group = 100, 256, 512, 128
    x, scales = normal(M, K), normal(K // group, N)
    nibbles = np.random.default_rng(1).integers(0, 16, (N, K), np.uint8)
    weights = (nibbles.astype(np.float16) - 8) * scales.T.repeat(group, 1)
    kernel = functools.partial(int4_matmul, group=group, target=tw.resolve_target())
    result = call(kernel, x, nibbles[:, 0::2] | nibbles[:, 1::2] << 4, scales)
    check("4-bit GEMM", result, x.astype(np.float64) @ weights.astype(np.float64).T, 2**-11)
