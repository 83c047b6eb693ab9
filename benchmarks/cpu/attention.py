"""Attention in float32. A shape is batch, heads, length and the size of a head."""

import functools
import random

import torch
import torch.nn.functional as F

from benchmarks.suite.cases import GFLOPS, Row, Trial
from examples import attention, gemm
from tilewright import kernels

SHAPES = [(2, 8, 512, 64), (1, 8, 1024, 64), (1, 4, 1024, 128), (1, 4, 2048, 64), (1, 2, 4096, 64), (1, 2, 4096, 128)]
TOLERANCE = 3e-5


def trial(source: str, causal: bool, batch: int, heads: int, length: int, dim: int) -> Trial:
    """The example and PyTorch take heads before positions, and the library positions before heads."""
    q, k, v = (torch.randn(batch, heads, length, dim) for _ in range(3))
    if source == "library":
        swapped = [array.transpose(1, 2).contiguous() for array in (q, k, v)]
        ours = functools.partial(kernels.attention, *swapped, causal=causal)
    else:
        ours = functools.partial(attention.attention(batch, heads, length, dim, causal, dtype="float32"), q, k, v)

    def check(result: torch.Tensor) -> float:
        last_head = result[-1, :, -1] if source == "library" else result[-1, -1]
        expected = F.scaled_dot_product_attention(*(array[-1:, -1:].double() for array in (q, k, v)), is_causal=causal)
        return gemm.check(last_head.double(), expected[0, 0], TOLERANCE)

    work = (2 if causal else 4) * batch * heads * length**2 * dim
    return Trial(ours, check, lambda: F.scaled_dot_product_attention(q, k, v, is_causal=causal), work)


def draw(generator: random.Random) -> tuple[int, ...]:
    length = round(512 * 8 ** generator.random())
    return 1, generator.randint(2, 2 + 4096 // length), length, generator.choice([32, 64, 80, 96, 128])


ROWS = [
    Row(f"{name}, {source}", "PyTorch", GFLOPS, 1.5, functools.partial(trial, source, causal), SHAPES, draw)
    for name, causal in [("attention", False), ("causal attention", True)]
    for source in ("library", "textbook")
]
