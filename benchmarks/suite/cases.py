"""What a family's module gives the suite: `ROWS`, a list of `Row`."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

TFLOPS = "TFLOP/s"
TERABYTES = "TB/s"
GFLOPS = "GFLOP/s"
GIGABYTES = "GB/s"
MILLION_CALLS = "M calls/s"
UNITS = {TFLOPS: 1e12, TERABYTES: 1e12, GFLOPS: 1e9, GIGABYTES: 1e9, MILLION_CALLS: 1e6}


class Trial(NamedTuple):
    """One shape, with its inputs on the device."""

    ours: Callable[[], Any]
    check: Callable[[Any], float]
    """Takes what `ours` returns, and gives the worst error. Raises if that is too large."""
    peer: Callable[[], object] | list[Callable[[], object]] | None
    """Of several, the fastest counts."""
    work: float
    """Operations or bytes, as the row's unit says."""

    @property
    def peers(self) -> list[Callable[[], object]]:
        return [self.peer] if callable(self.peer) else self.peer or []


class Row(NamedTuple):
    """A kind of work. Its figure is the peer's time over ours, or our own rate if it has no peer."""

    name: str
    peer: str | None
    unit: str
    floor: float | None
    trial: Callable[..., Trial]
    """Takes the items of a shape. For a GPU it runs twice: on some thread, to compile, and then alone."""
    shapes: Sequence[tuple[Any, ...]]
    draw: Callable[[random.Random], tuple[Any, ...]]
    """Gives a fresh shape, often an odd one."""


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda").to(dtype)


def device_copy(traffic: int) -> Callable[[], object]:
    """A copy whose reads and writes add up to `traffic` bytes."""
    source, destination = (torch.empty(traffic // 2, dtype=torch.uint8, device="cuda") for _ in range(2))
    return lambda: destination.copy_(source)
