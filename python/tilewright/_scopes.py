"""Objects that hold for the length of a `with` block."""

import contextvars
from typing import Any, ClassVar, TypeVar

_Self = TypeVar("_Self", bound="Scoped")


class Scoped:
    """Each direct subclass has a stack of its own, in each thread."""

    _stack: ClassVar[contextvars.ContextVar[tuple[Any, ...]]]

    def __init_subclass__(cls) -> None:
        if Scoped in cls.__bases__:
            cls._stack = contextvars.ContextVar(cls.__name__, default=())

    def __enter__(self: _Self) -> _Self:
        self._stack.set((*self._stack.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.set(self._stack.get()[:-1])

    @classmethod
    def _innermost(cls: type[_Self]) -> _Self | None:
        stack = cls._stack.get()
        return stack[-1] if stack else None
