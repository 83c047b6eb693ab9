"""Tensor expressions: say what each element is, and let a schedule, or the compiler, say how it is computed."""

from . import scalars
from .automatic import create_prim_func
from .automatic_schedule import AutomaticSchedule
from .externs import extern
from .nodes import IterVar, Operation, Tensor
from .operations import compute, placeholder, reduce_axis, scan, size_var, thread_axis, var
from .reductions import comm_reducer, max, min, sum
from .scalars import *  # noqa: F403
from .schedule import Schedule, Stage, create_schedule

__all__ = [
    "AutomaticSchedule",
    "IterVar",
    "Operation",
    "Schedule",
    "Stage",
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "create_schedule",
    "extern",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "thread_axis",
    "var",
]
__all__ += scalars.__all__
