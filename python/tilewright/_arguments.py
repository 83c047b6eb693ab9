"""Turns the arguments of a `tilewright.jit` function into cache keys."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from . import _core
from .language import dtypes
from .language.values import Expr

_PLAIN = frozenset({int, str, type(None), dtypes.dtype})
"""Values of these types are their own keys."""


class _Identity:
    """A dynamic size as part of a key. Its own `==` would build an expression."""

    def __init__(self, size: Expr) -> None:
        self._handle = size.handle

    def __hash__(self) -> int:
        return self._handle.identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._handle.identity == other._handle.identity


def key_of(value: Any) -> Hashable:
    """Equal only for compile-time values that trace alike, unlike 1, 1.0 and True, or 0.0 and -0.0."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if kind is bool:
        return kind, value
    if kind is float or isinstance(value, np.floating):
        return kind, value if value > 0 else float(value).hex()
    if isinstance(value, tuple | list):
        return kind, *map(key_of, value)
    if isinstance(value, Mapping):
        return kind, *map(key_of, value.items())
    if isinstance(value, set):
        return kind, frozenset(map(key_of, value))
    if isinstance(value, Expr):
        return _Identity(value)
    if hasattr(kind, "__dataclass_fields__"):
        return kind, *(key_of(getattr(value, field.name)) for field in dataclasses.fields(value))
    if hasattr(kind, "__dlpack__"):
        raise _core.ArgumentError(
            "an array was passed where a compile-time value is expected; pass arrays to the kernel that a factory "
            "returns, or declare the parameter in the body with `name: T.Tensor(shape, dtype)`"
        )
    if not isinstance(value, Hashable):
        raise _core.ArgumentError(
            f"a compile-time argument must be hashable, a list or a dict, but got {kind.__name__}"
        )
    return kind, value


def binder(func: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """A function with the parameters and defaults of `func`, which returns the value of each.

    Python binds arguments many times faster than `inspect` can. The code holds no text of the user's but their names.
    """
    parameters = inspect.signature(func).parameters.values()
    bare = inspect.Signature([inspect.Parameter(parameter.name, parameter.kind) for parameter in parameters])
    namespace: dict[str, Any] = {}
    exec(f"def made{bare}: return ({''.join(f'{name}, ' for name in bare.parameters)})", namespace)
    made = namespace["made"]
    optional = [parameter for parameter in parameters if parameter.default is not parameter.empty]
    made.__defaults__ = tuple(p.default for p in optional if p.kind != p.KEYWORD_ONLY)
    made.__kwdefaults__ = {p.name: p.default for p in optional if p.kind == p.KEYWORD_ONLY}
    made.__qualname__ = getattr(func, "__name__", "the function")
    return made
