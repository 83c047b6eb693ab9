"""Tensor expressions: say what each element is, and let a schedule, or the compiler, say how it is computed."""

from ..language.scalars import if_then_else, max_value, min_value
from .automatic import create_prim_func
from .nodes import IterVar, Operation, Tensor
from .operations import compute, placeholder, reduce_axis, scan, size_var, thread_axis, var
from .reductions import comm_reducer, max, min, sum
from .schedule import Schedule, Stage, create_schedule

__all__ = [
    "IterVar",
    "Operation",
    "Schedule",
    "Stage",
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "create_schedule",
    "if_then_else",
    "max",
    "max_value",
    "min",
    "min_value",
    "placeholder",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "thread_axis",
    "var",
]
