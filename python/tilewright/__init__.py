"""Tilewright compiles tile programs into kernels for NVIDIA GPUs and CPUs."""

from ._core import ArgumentError, CompileError, DeviceError, InternalError

__version__ = "0.1.0"

__all__ = ["ArgumentError", "CompileError", "DeviceError", "InternalError"]
