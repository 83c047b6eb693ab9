"""Tilewright compiles tile programs into kernels for NVIDIA GPUs and CPUs."""

from ._core import ArgumentError, CompileError, DeviceError, InternalError, SimulationError
from ._jit import jit
from .kernel import JITKernel, PassConfigKey, compile, lower, resolve_target

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "InternalError",
    "JITKernel",
    "PassConfigKey",
    "SimulationError",
    "compile",
    "jit",
    "lower",
    "resolve_target",
]
