"""Functions of scalars under the names of tensor expressions. They are the tile language's own, and work there too."""

import functools
from collections.abc import Callable

from ..language import scalars
from ..language._trace import refuse
from ..language.scalars import (
    abs,
    acos,
    asin,
    atan,
    atan2,
    ceil,
    ceildiv,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    floor,
    floordiv,
    floormod,
    fmod,
    if_then_else,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max_value,
    min_value,
    popcount,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from ..language.values import Expr, apply, handle_of

__all__ = [
    "abs",
    "acos",
    "all",
    "any",
    "asin",
    "atan",
    "atan2",
    "ceil",
    "ceildiv",
    "const",
    "copysign",
    "cos",
    "cosh",
    "div",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "max_value",
    "min_value",
    "popcount",
    "power",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]

indexdiv, indexmod, power = floordiv, floormod, scalars.pow


def const(value: object, dtype: object = None) -> Expr:
    """With no `dtype`, an int is int32 if it fits, and a float is float32."""
    return Expr(handle_of(value)) if dtype is None else scalars.cast(value, dtype)


def div(a: object, b: object) -> Expr:
    """Integers are divided as in C, toward zero."""
    return apply("/" if "float" in const(a).dtype + const(b).dtype else "truncdiv", a, b)


def _joining(name: str, join: Callable[..., Expr]) -> Callable[..., Expr]:
    def function(*conditions: object) -> Expr:
        if not conditions:
            refuse(f"`{name}` needs at least one condition")
        return functools.reduce(join, conditions[1:], scalars.cast(conditions[0], "bool"))

    function.__name__ = function.__qualname__ = name
    return function


all = _joining("all", scalars.And)
any = _joining("any", scalars.Or)
