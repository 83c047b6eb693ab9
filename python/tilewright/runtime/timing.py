"""Timing a module's function."""

import functools
import math
import statistics
from collections.abc import Callable

from .. import _core
from .devices import CUDA, Device

_MAX_RUNS = _core.MAX_TIMED_RUNS


class BenchmarkResult:
    """Seconds for each call: `results` has the mean of each series."""

    def __init__(self, results: list[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        figures = (f"{name} {getattr(self, name) * 1e3:.4g} ms" for name in ("mean", "median", "min", "max", "std"))
        return ", ".join(figures)


def evaluator(
    function: Callable[..., object], device: Device, number: int, repeat: int, min_repeat_ms: float
) -> Callable[..., BenchmarkResult]:
    """What `Module.time_evaluator` gives, for any function that works on the device's default stream."""
    if not (1 <= number <= _MAX_RUNS and 1 <= repeat <= _MAX_RUNS):
        raise _core.ArgumentError(f"number and repeat must be from 1 to {_MAX_RUNS}, but are {number} and {repeat}")
    ordinal = device.device_id if device.device_type == CUDA else None

    def evaluate(*arguments: object) -> BenchmarkResult:
        call = functools.partial(function, *arguments)
        call()
        calls = number
        times = _core.time_series(call, ordinal, calls, repeat)
        while min(times) < min_repeat_ms and calls < _MAX_RUNS:
            calls = min(math.ceil(1.25 * calls * min_repeat_ms / max(min(times), 1e-3)), _MAX_RUNS)
            times = _core.time_series(call, ordinal, calls, repeat)
        return BenchmarkResult([time / calls / 1e3 for time in times])

    return evaluate
