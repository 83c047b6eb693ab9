"""Tilewright compiles tile programs into kernels for NVIDIA GPUs and CPUs."""

import importlib
from types import ModuleType

from ._core import ArgumentError, CompileError, DeviceError, InternalError, SimulationError
from ._jit import jit
from .kernel import JITKernel, PassConfigKey, compile, lower, resolve_target
from .math import cdiv, next_power_of_2

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "InternalError",
    "JITKernel",
    "PassConfigKey",
    "SimulationError",
    "cdiv",
    "compile",
    "jit",
    "lower",
    "next_power_of_2",
    "resolve_target",
]


def __getattr__(name: str) -> ModuleType:
    """`tilewright.kernels` is imported when it is first used."""
    if name != "kernels":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(".kernels", __name__)
