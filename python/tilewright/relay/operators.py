"""The operators that are named directly under `relay`."""

from collections.abc import Callable, Iterable, Sequence

from .expr import Expr, call, const, nodes_of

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


def reshape(data: Expr, newshape: int | Sequence[int]) -> Expr:
    """One size may be -1, for whatever is left. A 0 keeps the data's size in that place."""
    sizes = [newshape] if isinstance(newshape, int) else newshape
    kept = dict(enumerate(nodes_of("reshape", data)[0].shape))
    return call("reshape", data, shape=[kept.get(at, 0) if size == 0 else size for at, size in enumerate(sizes)])


def expand_dims(data: Expr, axis: int) -> Expr:
    return call("expand_dims", data, axes=axis)


def clip(a: Expr, a_min: float, a_max: float) -> Expr:
    return call("clip", a, const(a_min, a.dtype), const(a_max, a.dtype))


def take(data: Expr, indices: Expr, axis: int | None = None, *, mode: str = "clip") -> Expr:
    """With no axis, it takes from the flattened data. `mode`, "clip" or "wrap", treats indices out of range."""
    return call("take", reshape(data, [-1]) if axis is None else data, indices, axis=axis, mode=mode)


def transpose(data: Expr, axes: Axes = None) -> Expr:
    return call("transpose", data, axes=axes)


def squeeze(data: Expr, axis: Axes = None) -> Expr:
    return call("squeeze", data, axes=axis)


def concatenate(data: Iterable[Expr], axis: int) -> Expr:
    return call("concatenate", *data, axis=axis)
