"""The operators that are named directly under `relay`."""

from collections.abc import Callable, Iterable, Sequence

from .expr import Expr, call

Axes = int | Sequence[int] | None


def _positional(name: str) -> Callable[..., Expr]:
    return lambda *inputs: call(name, *inputs)


def _reduction(name: str) -> Callable[..., Expr]:
    def reduce(data: Expr, axis: Axes = None, keepdims: bool = False) -> Expr:
        return call(name, data, axes=axis, keepdims=keepdims)

    return reduce


add, subtract, multiply, divide, power = map(_positional, ["add", "subtract", "multiply", "divide", "power"])
maximum, minimum, where, negative, abs = map(_positional, ["maximum", "minimum", "where", "negative", "abs"])
equal, less, greater = map(_positional, ["equal", "less", "greater"])
exp, log, sqrt, rsqrt, tanh, erf, sigmoid = map(_positional, ["exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid"])
sum, mean, max, min, argmax, argmin = map(_reduction, ["sum", "mean", "max", "min", "argmax", "argmin"])


def cast(data: Expr, dtype: object) -> Expr:
    return data.astype(dtype)


def reshape(data: Expr, newshape: Sequence[int]) -> Expr:
    """One size may be -1, for whatever is left."""
    return call("reshape", data, shape=newshape)


def transpose(data: Expr, axes: Axes = None) -> Expr:
    return call("transpose", data, axes=axes)


def squeeze(data: Expr, axis: Axes = None) -> Expr:
    return call("squeeze", data, axes=axis)


def concatenate(data: Iterable[Expr], axis: int) -> Expr:
    return call("concatenate", *data, axis=axis)
