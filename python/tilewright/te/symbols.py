"""Sizes and axes, whose `==` has a truth value in Python, so that they can be looked up in lists and dicts."""

import contextvars
from typing import Any

from .. import _core
from ..language._trace import is_tracing, refuse
from ..language.values import Expr, handle_of, is_scalar

describing: contextvars.ContextVar[bool] = contextvars.ContextVar("describing", default=False)
"""Whether the function of a `te.compute` is running, where `if` on an index is a mistake."""


class _Comparison(Expr):
    """An expression whose truth value is whether its operands are, or are not, the same node."""

    __slots__ = ("_is_of_sizes", "_truth")

    def __init__(self, handle: _core.Value, truth: bool, is_of_sizes: bool) -> None:
        super().__init__(handle)
        self._truth, self._is_of_sizes = truth, is_of_sizes

    def __bool__(self) -> bool:
        if self.handle.number is not None or is_tracing():
            return super().__bool__()
        if describing.get() and not self._is_of_sizes:
            refuse(f"`{self}` differs from element to element; use te.if_then_else, or `same_as` to compare axes")
        return self._truth


class Symbol(Expr):
    """An axis, a size or a scalar argument."""

    __slots__ = ()

    def _compare(self, other: object, result: Any, if_same: bool) -> Any:
        if not is_scalar(other):
            return NotImplemented
        is_of_sizes = all(isinstance(side, Size) or handle_of(side).number is not None for side in (self, other))
        return _Comparison(result.handle, self.same_as(other) == if_same, is_of_sizes)

    def __eq__(self, other: object) -> Any:
        return self._compare(other, super().__eq__(other), True)

    def __ne__(self, other: object) -> Any:
        return self._compare(other, super().__ne__(other), False)

    def __hash__(self) -> int:
        number = self.handle.number
        return hash(self.handle.identity if number is None else number)

    @property
    def name(self) -> str:
        return str(self)


class Size(Symbol):
    """An integer that is the same for every element."""

    __slots__ = ()
