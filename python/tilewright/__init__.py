"""Tilewright compiles tile programs into kernels for NVIDIA GPUs and CPUs."""

import importlib
import importlib.util
from typing import Any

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
    TVMError,
)
from ._jit import jit
from .autotuner import AutoTuner, autotune, set_autotune_inputs
from .cache import clear_cache, disable_cache, enable_cache
from .kernel import JITKernel, PassConfigKey, compile, resolve_target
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
    "TVMError",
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

_HOMES = {
    "IRModule": ".relay",
    **dict.fromkeys(["build", "lower"], ".driver"),
    **dict.fromkeys(["DataType", "cpu", "cuda", "device", "gpu"], ".runtime"),
    **dict.fromkeys(["get_global_func", "register_func"], ".runtime.registry"),
    **dict.fromkeys(["ExprOp", "Object", "register_object"], ".te.nodes"),
}


def __getattr__(name: str) -> Any:
    """Subpackages, and the names of tensor expressions, are imported when they are first used."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
