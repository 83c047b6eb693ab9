"""Matrix products. A shape is M, N, K. The library takes weights as (N, K), and the textbook kernel as (K, N)."""

import functools
import random
from collections.abc import Callable

import torch

import tilewright as tw
from benchmarks.suite.cases import GFLOPS, Row, Trial
from examples import gemm
from tilewright import kernels

SHAPES = [
    (256, 256, 256), (512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (4096, 4096, 4096),
    (1000, 1001, 1002), (333, 777, 555), (1, 4096, 4096), (16, 4096, 4096), (128, 4096, 1024),
    (4096, 64, 1024), (2048, 2048, 64),
]  # fmt: skip
TOLERANCES = {"float32": 3e-5, "bfloat16": 2**-8, "int8": 0}
CHECKED_ROWS = 256


def operand(dtype: str, *shape: int) -> torch.Tensor:
    if dtype == "int8":
        return torch.randint(-128, 128, shape, dtype=torch.int8)
    return torch.randn(shape).to(getattr(torch, dtype))


def peers(a: torch.Tensor, b: torch.Tensor) -> list[Callable[[], object]]:
    """PyTorch multiplies float32 with MKL and narrower types with oneDNN. NumPy has OpenBLAS."""
    if a.dtype == torch.int8:
        return [lambda: torch._int_mm(a, b)]
    if a.dtype != torch.float32:
        return [lambda: a @ b]
    left, right, weights = a.numpy(), b.numpy(), b.T.contiguous()
    onednn = functools.partial(torch.ops.mkldnn._linear_pointwise, a, weights, None, "none", [], "")
    return [lambda: a @ b, lambda: left @ right, onednn]


def against_peers(ours: Callable[[], torch.Tensor], a: torch.Tensor, b: torch.Tensor, dtype: str) -> Trial:
    rows = torch.randperm(len(a))[:CHECKED_ROWS]

    def check(result: torch.Tensor) -> float:
        return gemm.check(result[rows].double(), a[rows].double() @ b.double(), TOLERANCES[dtype])

    return Trial(ours, check, peers(a, b), 2 * len(a) * b.numel())


def library(dtype: str, M: int, N: int, K: int) -> Trial:
    x, w = operand(dtype, M, K), operand(dtype, N, K)
    return against_peers(lambda: kernels.matmul(x, w, transpose_b=True), x, w.T, dtype)


def textbook(dtype: str, M: int, N: int, K: int) -> Trial:
    """The example's kernel with its default tile, whatever the shape."""
    a, b = operand(dtype, M, K), operand(dtype, K, N)
    kernel = tw.compile(gemm.matmul(M, N, K, dtype=dtype), out_idx=[2], target="cpu")
    return against_peers(lambda: kernel(a, b), a, b, dtype)


def draw(generator: random.Random) -> tuple[int, ...]:
    step = generator.choice([1, 8, 64])
    return tuple(max(round(least * (4096 / least) ** generator.random() / step), 1) * step for least in (8, 128, 128))


def rows(dtype: str, peer: str, floor: float) -> list[Row]:
    return [
        Row(f"matmul, {dtype}", peer, GFLOPS, floor, functools.partial(library, dtype), SHAPES, draw),
        Row(f"textbook, {dtype}", peer, GFLOPS, floor, functools.partial(textbook, dtype), SHAPES, draw),
    ]


ROWS = [
    *rows("float32", "MKL, OpenBLAS or oneDNN", 0.95),
    *rows("bfloat16", "oneDNN", 0.9),
    *rows("int8", "oneDNN", 0.9),
]
