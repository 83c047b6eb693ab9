"""The trace that this thread is running, which the language's functions add to."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from .. import _core

if TYPE_CHECKING:
    from .collectives import CommReducer
    from .eager import EagerDeclarations


class UnknownName(AttributeError):
    """The language, or one of its objects, has no such name."""


@dataclasses.dataclass
class Trace:
    builder: _core.Builder
    line: _core.Line | None = None
    names: tuple[str, ...] = ()
    """What the current statement assigns to, so that buffers and indices get the user's names."""
    eager: "EagerDeclarations | None" = None
    is_npu: bool = False
    """A launch with `is_npu=True` has begun."""
    combiners: "list[CommReducer]" = dataclasses.field(default_factory=list)
    """Those of the open `with T.attr(...)` blocks."""
    macro_depth: int = 0
    macro_calls: int = 0


class _State(threading.local):
    def __init__(self) -> None:
        # Sizes such as `T.dynamic("n") + 1` are also built outside any function.
        self.idle = Trace(_core.Builder(""))
        self.trace = self.idle


_state = _State()


def current() -> Trace:
    return _state.trace


def builder() -> _core.Builder:
    return _state.trace.builder


def refuse(message: str) -> NoReturn:
    """Raises a `CompileError` that names the line being traced."""
    builder().fail(message)
    raise AssertionError("`fail` always raises")


def is_tracing() -> bool:
    return _state.trace is not _state.idle


def require_trace(what: str) -> Trace:
    if not is_tracing():
        refuse(f"{what} must be inside a function decorated with @T.prim_func or @tilewright.jit")
    return _state.trace


def target_name(fallback: str) -> str:
    names = current().names
    return names[0] if len(names) == 1 else fallback


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    outer, _state.trace = _state.trace, trace
    try:
        yield
    except (UnknownName, TypeError) as error:
        # These are how Python reports a name or an argument that the language does not have.
        if isinstance(error, _core.ArgumentError):
            raise
        refuse(str(error))
    finally:
        _state.trace = outer
