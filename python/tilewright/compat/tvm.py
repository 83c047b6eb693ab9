"""TVM's module paths."""

import tilewright.language as T
from tilewright.compat import publish
from tilewright.language.values import Expr, handle_of


def _const(value: object, dtype: object = None) -> Expr:
    return Expr(handle_of(value)) if dtype is None else T.cast(value, dtype)


_TIR = {
    "Cast": T.Cast,
    "Max": T.max,
    "Min": T.min,
    "PrimExpr": Expr,
    "Select": T.if_then_else,
    "const": _const,
    "if_then_else": T.if_then_else,
    "reinterpret": T.reinterpret,
}

publish({"tvm": {"DataType": T.dtype}, "tvm.tir": _TIR, "tvm.tirx": _TIR})
