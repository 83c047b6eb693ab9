"""Functions of scalars. The typing rules are the builder's."""

import builtins
import operator
from collections.abc import Callable
from typing import Any

from . import dtypes
from ._trace import builder
from .values import Expr, apply, handle_of, is_scalar


def _function(name: str) -> Callable[..., Expr]:
    def function(*operands: object) -> Expr:
        return apply(name, *operands)

    function.__name__ = function.__qualname__ = name
    return function


def _also_on_the_host(name: str, on_numbers: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Gives a Python number for Python numbers, so that the result can size a tile or an array."""

    def function(a: Any, b: Any) -> Any:
        return apply(name, a, b) if isinstance(a, Expr) or isinstance(b, Expr) else on_numbers(a, b)

    function.__name__ = function.__qualname__ = name
    return function


def _skipping_nan(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: b if a != a else pick(a, b)


ceildiv = _also_on_the_host("ceildiv", lambda a, b: -(-a // b))
floordiv = _also_on_the_host("//", operator.floordiv)
floormod = _also_on_the_host("%", operator.mod)
max = _also_on_the_host("max", _skipping_nan(builtins.max))
min = _also_on_the_host("min", _skipping_nan(builtins.min))

truncdiv, truncmod, abs, pow, fma = map(_function, ["truncdiv", "truncmod", "abs", "pow", "fma"])
floor, ceil, trunc, round, fmod, copysign = map(_function, ["floor", "ceil", "trunc", "round", "fmod", "copysign"])
exp, exp2, exp10, expm1, erf, sigmoid = map(_function, ["exp", "exp2", "exp10", "expm1", "erf", "sigmoid"])
log, log2, log10, log1p, sqrt, rsqrt = map(_function, ["log", "log2", "log10", "log1p", "sqrt", "rsqrt"])
sin, cos, tan, asin, acos, atan, atan2 = map(_function, ["sin", "cos", "tan", "asin", "acos", "atan", "atan2"])
sinh, cosh, tanh, isnan, isinf, isfinite = map(_function, ["sinh", "cosh", "tanh", "isnan", "isinf", "isfinite"])
shift_left, shift_right, popcount, clz = map(_function, ["<<", ">>", "popcount", "clz"])
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = map(_function, ["&", "|", "^", "~"])
And, Or, Not = map(_function, ["and", "or", "not"])


def clamp(x: object, min_val: object, max_val: object) -> Expr:
    return apply("clamp", x, min_val, max_val)


def if_then_else(condition: object, a: object, b: object) -> Expr:
    """Only the chosen side is evaluated."""
    return Expr(builder().choose(handle_of(condition), handle_of(a), handle_of(b)))


def cast(x: object, dtype: object) -> Expr:
    # Constants such as `T.float32("-inf")` are spelled as Python's `float` takes them.
    value = float(x) if x.__class__ is str and x in ("inf", "-inf", "nan") else x
    return Expr(handle_of(value)).astype(dtype)


def Cast(dtype: object, x: object) -> Expr:
    return cast(x, dtype)


def reinterpret(value: object, dtype: object) -> Expr:
    """The same bits under another type. The two arguments may come in either order."""
    if not is_scalar(value) and is_scalar(dtype):
        value, dtype = dtype, value
    return Expr(builder().reinterpret(dtypes.dtype(dtype).code, handle_of(value)))


def infinity(dtype: object) -> Expr:
    return Expr(builder().infinity(dtypes.dtype(dtype).code))


def _finite_limit(dtype: object, end: str) -> Expr:
    import ml_dtypes  # It takes longer to import than all the rest of the language.

    kind = dtypes.dtype(dtype)
    if kind == dtypes.bool:
        return cast(end == "max", kind)
    if "float" in kind:
        return cast(float(getattr(ml_dtypes.finfo("float32" if kind == dtypes.tfloat32 else str(kind)), end)), kind)
    return cast(int(getattr(ml_dtypes.iinfo(str(kind)), end)), kind)


def max_value(dtype: object) -> Expr:
    """The largest finite value."""
    return _finite_limit(dtype, "max")


def min_value(dtype: object) -> Expr:
    """The most negative finite value."""
    return _finite_limit(dtype, "min")
