"""Scalar expressions under TVM's names. They serve tensor expressions and tile programs alike."""

from ..language.scalars import And, Cast, Not, Or, reinterpret
from ..language.scalars import if_then_else as Select
from ..language.scalars import max as Max
from ..language.scalars import min as Min
from ..language.values import Expr as PrimExpr
from ..te import scalars as _scalars
from ..te.buffers import Buffer
from ..te.externs import call_packed
from ..te.intrinsics import (
    call_extern,
    call_intrin,
    tvm_fill_fragment,
    tvm_load_matrix_sync,
    tvm_mma_sync,
    tvm_store_matrix_sync,
)
from ..te.nodes import ExprOp, IterVar
from ..te.operations import size_var as SizeVar
from ..te.operations import var as Var
from ..te.reductions import comm_reducer, max, min, sum
from ..te.scalars import *  # noqa: F403
from . import ir_builder, transform

__all__ = [
    "And",
    "Buffer",
    "Cast",
    "ExprOp",
    "FloatImm",
    "IntImm",
    "IterVar",
    "Max",
    "Min",
    "Not",
    "Or",
    "PrimExpr",
    "Select",
    "SizeVar",
    "Var",
    "call_extern",
    "call_intrin",
    "call_packed",
    "call_pure_extern",
    "comm_reducer",
    "decl_buffer",
    "ir_builder",
    "max",
    "min",
    "reinterpret",
    "sum",
    "transform",
    "tvm_fill_fragment",
    "tvm_load_matrix_sync",
    "tvm_mma_sync",
    "tvm_store_matrix_sync",
]
__all__ += _scalars.__all__

IntImm = FloatImm = Cast
decl_buffer = Buffer
call_pure_extern = call_extern
