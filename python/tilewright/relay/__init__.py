"""Whole models as graphs of operators."""

import importlib
from typing import Any

from . import analysis, nn, transform
from .expr import Expr, Function, IRModule, TensorType, Tuple, TupleGetItem, Var, call, const, var
from .library import Library, build
from .operators import *  # noqa: F403

__all__ = [
    "Expr",
    "Function",
    "IRModule",
    "Library",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "Var",
    "analysis",
    "build",
    "call",
    "const",
    "nn",
    "transform",
    "var",
]


def __getattr__(name: str) -> Any:
    if name in ("frontend", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
