"""Functions by name, in the registry that the C++ core calls them from."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .ndarray import NDArray


def _wrapped(value: object) -> object:
    return NDArray(value) if isinstance(value, _core.Array) else value


def _unwrapped(value: object) -> object:
    return value.node if isinstance(value, NDArray) else value


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Registers `f`, or as a decorator the function below it. With no name, it takes the function's own."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return functools.partial(register_func, func_name, override=override)
    if not callable(f):
        raise _core.ArgumentError(f"only a function can be registered as '{func_name}', but got {f!r}")
    _core.register_function(func_name, lambda *values: _unwrapped(f(*map(_wrapped, values))), override)
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function, or None if there is none and that is allowed."""
    if allow_missing and name not in _core.registered_names():
        return None
    function: Any = _core.registered_function(name)
    return lambda *values: _wrapped(function(*map(_unwrapped, values)))


@register_func("codegen.make_module")
def _make_module(lowered: Any, target: str) -> Any:
    """What "codegen.build_cuda" and the others do with Python's lowered functions."""
    from ..target.codegen import generate

    return generate(lowered, target)
