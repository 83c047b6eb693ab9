"""Softmax, RMSNorm and LayerNorm in float32. A shape is rows by columns; the first few fit in the caches."""

import functools
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import tilewright as tw
import tilewright.language as T
from benchmarks.suite.cases import GIGABYTES, Row, Trial
from examples import gemm
from tilewright import kernels

SHAPES = [(128, 1024), (2048, 64), (512, 4096), (1000, 777), (4096, 4096), (131072, 128), (256, 50257)]
TOLERANCE = 1e-5
EPSILON = 1e-5
CHECKED_ROWS = 64


def textbook(name: str, height: int, width: int, rows: int = 4) -> Any:
    """One statement for each step of the formula, on tiles of the same few rows whatever the shape."""

    @T.prim_func
    def main(
        X: T.Tensor((height, width), "float32"),
        Gain: T.Tensor((width,), "float32"),
        Bias: T.Tensor((width,), "float32"),
        Y: T.Tensor((height, width), "float32"),
    ) -> None:
        with T.Kernel(T.ceildiv(height, rows), threads=128) as block:
            x = T.alloc_fragment((rows, width), "float32")
            squares = T.alloc_fragment((rows, width), "float32")
            centre = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(X[block * rows, 0], x)
            if name == "softmax":
                T.reduce_max(x, centre, dim=1)
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.exp(x[i, j] - centre[i])
                T.reduce_sum(x, total, dim=1)
                for i, j in T.Parallel(rows, width):
                    x[i, j] /= total[i]
            else:
                if name == "layer_norm":
                    T.reduce_sum(x, centre, dim=1)
                    for i, j in T.Parallel(rows, width):
                        x[i, j] -= centre[i] / width
                for i, j in T.Parallel(rows, width):
                    squares[i, j] = x[i, j] * x[i, j]
                T.reduce_sum(squares, total, dim=1)
                for i in T.Parallel(rows):
                    total[i] = T.rsqrt(total[i] / width + EPSILON)
                for i, j in T.Parallel(rows, width):
                    x[i, j] *= total[i] * Gain[j]
                    if name == "layer_norm":
                        x[i, j] += Bias[j]
            T.copy(x, Y[block * rows, 0])

    return tw.compile(main, out_idx=[-1], target="cpu")


PEERS: dict[str, Callable[..., torch.Tensor]] = {
    "softmax": lambda x, gain, bias: torch.softmax(x, 1),
    "rms_norm": lambda x, gain, bias: F.rms_norm(x, gain.shape, gain, EPSILON),
    "layer_norm": lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias, EPSILON),
}
LIBRARY: dict[str, Callable[..., torch.Tensor]] = {
    "softmax": lambda x, gain, bias: kernels.softmax(x),
    "rms_norm": lambda x, gain, bias: kernels.rms_norm(x, gain, epsilon=EPSILON),
    "layer_norm": lambda x, gain, bias: kernels.layer_norm(x, gain, bias, epsilon=EPSILON),
}


def trial(name: str, source: str, against_copy: bool, height: int, width: int) -> Trial:
    x, gain, bias = torch.randn(height, width), torch.randn(width), torch.randn(width)
    ours = LIBRARY[name] if source == "library" else textbook(name, height, width)
    rows = torch.randperm(height)[:CHECKED_ROWS]

    def check(result: torch.Tensor) -> float:
        expected = PEERS[name](x[rows].double(), gain.double(), bias.double())
        return gemm.check(result[rows].double(), expected, TOLERANCE)

    peer = x.clone if against_copy else functools.partial(PEERS[name], x, gain, bias)
    return Trial(functools.partial(ours, x, gain, bias), check, peer, 2 * x.nbytes)


def draw(generator: random.Random) -> tuple[int, ...]:
    width = round(32 * 1024 ** generator.random())
    return max(round(2**17 * 256 ** generator.random() / width), 2), width


ROWS = [
    Row(f"{name}, {source}{suffix}", peer, GIGABYTES, floor, functools.partial(trial, name, source, copy), SHAPES, draw)
    for name in PEERS
    for source, suffix, peer, floor, copy in [
        ("library", "", "PyTorch", 1.5, False),
        ("textbook", "", "PyTorch", 1.5, False),
        ("library", " against a copy", "a copy", 0.85, True),
    ]
]
