"""Tilewright compiles tile programs into kernels for NVIDIA GPUs and CPUs."""

import importlib
from types import ModuleType

from . import autotuner, profiler
from ._core import (
    ArgumentError,
    CompileError,
    DeviceError,
    InternalError,
    SimulationError,
    StorageError,
    TensorSupplyType,
    TuningError,
)
from ._jit import jit
from .autotuner import AutoTuner, autotune, set_autotune_inputs
from .cache import clear_cache, disable_cache, enable_cache
from .kernel import JITKernel, PassConfigKey, compile, lower, resolve_target
from .math import cdiv, next_power_of_2

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "AutoTuner",
    "CompileError",
    "DeviceError",
    "InternalError",
    "JITKernel",
    "PassConfigKey",
    "SimulationError",
    "StorageError",
    "TensorSupplyType",
    "TuningError",
    "autotune",
    "autotuner",
    "cdiv",
    "clear_cache",
    "compile",
    "disable_cache",
    "enable_cache",
    "jit",
    "lower",
    "next_power_of_2",
    "profiler",
    "resolve_target",
    "set_autotune_inputs",
]


def __getattr__(name: str) -> ModuleType:
    """`tilewright.kernels` is imported when it is first used."""
    if name != "kernels":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(".kernels", __name__)
