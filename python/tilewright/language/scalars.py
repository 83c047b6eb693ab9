"""Functions of scalars. The typing rules are the builder's."""

import builtins
import operator
from collections.abc import Callable
from typing import Any

from . import dtypes
from ._trace import builder
from .values import Expr, apply, handle_of, is_scalar


def _also_on_the_host(name: str, on_numbers: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Gives a Python number for Python numbers, so that the result can size a tile or an array."""
    return apply(name, a, b) if isinstance(a, Expr) or isinstance(b, Expr) else on_numbers(a, b)


def _skipping_nan(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: b if a != a else pick(a, b)


def ceildiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up. Python numbers give a Python number."""
    return _also_on_the_host("ceildiv", lambda a, b: -(-a // b), a, b)


def floordiv(a: Any, b: Any) -> Any:
    """`a // b`, rounded down. Python numbers give a Python number."""
    return _also_on_the_host("//", operator.floordiv, a, b)


def floormod(a: Any, b: Any) -> Any:
    """`a % b`, with the sign of `b`. Python numbers give a Python number."""
    return _also_on_the_host("%", operator.mod, a, b)


def max(a: Any, b: Any) -> Any:
    """The larger of the two, skipping NaN. Python numbers give a Python number."""
    return _also_on_the_host("max", _skipping_nan(builtins.max), a, b)


def min(a: Any, b: Any) -> Any:
    """The smaller of the two, skipping NaN. Python numbers give a Python number."""
    return _also_on_the_host("min", _skipping_nan(builtins.min), a, b)


def truncdiv(a: object, b: object) -> Expr:
    """The quotient of integers, rounded toward zero as in C."""
    return apply("truncdiv", a, b)


def truncmod(a: object, b: object) -> Expr:
    """The remainder of integers, with the sign of `a` as in C."""
    return apply("truncmod", a, b)


def fmod(x: object, y: object) -> Expr:
    """The remainder of floats, with the sign of `x`."""
    return apply("fmod", x, y)


def abs(x: object) -> Expr:
    """The magnitude of `x`."""
    return apply("abs", x)


def copysign(x: object, y: object) -> Expr:
    """The magnitude of `x` with the sign of `y`."""
    return apply("copysign", x, y)


def pow(x: object, y: object) -> Expr:
    """`x` to the power `y`."""
    return apply("pow", x, y)


def fma(a: object, b: object, c: object) -> Expr:
    """`a * b + c`, rounded once."""
    return apply("fma", a, b, c)


def floor(x: object) -> Expr:
    """The largest whole number that is at most `x`."""
    return apply("floor", x)


def ceil(x: object) -> Expr:
    """The smallest whole number that is at least `x`."""
    return apply("ceil", x)


def trunc(x: object) -> Expr:
    """`x` without its fraction."""
    return apply("trunc", x)


def round(x: object) -> Expr:
    """The nearest whole number, with ties to even."""
    return apply("round", x)


def exp(x: object) -> Expr:
    """e to the power `x`."""
    return apply("exp", x)


def exp2(x: object) -> Expr:
    """2 to the power `x`. It is the cheapest exponential."""
    return apply("exp2", x)


def exp10(x: object) -> Expr:
    """10 to the power `x`."""
    return apply("exp10", x)


def expm1(x: object) -> Expr:
    """`exp(x) - 1`, accurate near zero."""
    return apply("expm1", x)


def erf(x: object) -> Expr:
    """The error function."""
    return apply("erf", x)


def sigmoid(x: object) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return apply("sigmoid", x)


def log(x: object) -> Expr:
    """The natural logarithm."""
    return apply("log", x)


def log2(x: object) -> Expr:
    """The logarithm to base 2."""
    return apply("log2", x)


def log10(x: object) -> Expr:
    """The logarithm to base 10."""
    return apply("log10", x)


def log1p(x: object) -> Expr:
    """`log(1 + x)`, accurate near zero."""
    return apply("log1p", x)


def sqrt(x: object) -> Expr:
    """The square root."""
    return apply("sqrt", x)


def rsqrt(x: object) -> Expr:
    """`1 / sqrt(x)`."""
    return apply("rsqrt", x)


def sin(x: object) -> Expr:
    """The sine of an angle in radians."""
    return apply("sin", x)


def cos(x: object) -> Expr:
    """The cosine of an angle in radians."""
    return apply("cos", x)


def tan(x: object) -> Expr:
    """The tangent of an angle in radians."""
    return apply("tan", x)


def asin(x: object) -> Expr:
    """The arcsine, in radians."""
    return apply("asin", x)


def acos(x: object) -> Expr:
    """The arccosine, in radians."""
    return apply("acos", x)


def atan(x: object) -> Expr:
    """The arctangent, in radians."""
    return apply("atan", x)


def atan2(y: object, x: object) -> Expr:
    """The angle of the point (x, y), from -pi to pi."""
    return apply("atan2", y, x)


def sinh(x: object) -> Expr:
    """The hyperbolic sine."""
    return apply("sinh", x)


def cosh(x: object) -> Expr:
    """The hyperbolic cosine."""
    return apply("cosh", x)


def tanh(x: object) -> Expr:
    """The hyperbolic tangent."""
    return apply("tanh", x)


def isnan(x: object) -> Expr:
    """Whether `x` is NaN."""
    return apply("isnan", x)


def isinf(x: object) -> Expr:
    """Whether `x` is an infinity of either sign."""
    return apply("isinf", x)


def isfinite(x: object) -> Expr:
    """Whether `x` is neither an infinity nor NaN."""
    return apply("isfinite", x)


def shift_left(x: object, count: object) -> Expr:
    """`x << count`."""
    return apply("<<", x, count)


def shift_right(x: object, count: object) -> Expr:
    """`x >> count`, which copies the sign bit of a signed type."""
    return apply(">>", x, count)


def popcount(x: object) -> Expr:
    """The number of bits that are set."""
    return apply("popcount", x)


def clz(x: object) -> Expr:
    """The number of leading zero bits."""
    return apply("clz", x)


def bitwise_and(a: object, b: object) -> Expr:
    """`a & b`."""
    return apply("&", a, b)


def bitwise_or(a: object, b: object) -> Expr:
    """`a | b`."""
    return apply("|", a, b)


def bitwise_xor(a: object, b: object) -> Expr:
    """`a ^ b`."""
    return apply("^", a, b)


def bitwise_not(x: object) -> Expr:
    """`~x`."""
    return apply("~", x)


def And(a: object, b: object) -> Expr:
    """Whether both conditions hold."""
    return apply("and", a, b)


def Or(a: object, b: object) -> Expr:
    """Whether either condition holds."""
    return apply("or", a, b)


def Not(a: object) -> Expr:
    """Whether the condition fails."""
    return apply("not", a)


def clamp(x: object, min_val: object, max_val: object) -> Expr:
    """`x`, or the nearer bound if it is outside them."""
    return apply("clamp", x, min_val, max_val)


def if_then_else(condition: object, a: object, b: object) -> Expr:
    """Only the chosen side is evaluated."""
    return Expr(builder().choose(handle_of(condition), handle_of(a), handle_of(b)))


def cast(x: object, dtype: object) -> Expr:
    """`x` converted to `dtype`. Floats truncate to integers, and saturate."""
    # Constants such as `T.float32("-inf")` are spelled as Python's `float` takes them.
    value = float(x) if x.__class__ is str and x in ("inf", "-inf", "nan") else x
    return Expr(handle_of(value)).astype(dtype)


def Cast(dtype: object, x: object) -> Expr:
    """`cast`, with the type first."""
    return cast(x, dtype)


def reinterpret(value: object, dtype: object) -> Expr:
    """The same bits under another type. The two arguments may come in either order."""
    if not is_scalar(value) and is_scalar(dtype):
        value, dtype = dtype, value
    return Expr(builder().reinterpret(dtypes.dtype(dtype).code, handle_of(value)))


def infinity(dtype: object) -> Expr:
    """Positive infinity, in a float type that has one."""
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
