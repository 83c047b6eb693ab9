"""`T.If`, `T.Then` and `T.Else`: an `if` statement spelled with `with`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from ._trace import refuse

if TYPE_CHECKING:
    from ._frame import Frame

SKIPPED = object()
"""What entering an arm gives if it is known at compile time that it does not run."""


@dataclasses.dataclass
class Arms:
    """An open `T.If`."""

    condition: object
    entered: int = 0


class Branching:
    def traced_in(self, frame: "Frame", open_ifs: list[Arms]) -> contextlib.AbstractContextManager[object]:
        """Opens this part of the branch while its `with` block is traced."""
        raise NotImplementedError

    def __enter__(self) -> NoReturn:
        refuse(f"T.{type(self).__name__} must be in a function decorated with @T.prim_func or @T.macro")

    def __exit__(self, *_: object) -> None:
        """Makes `with` get as far as the refusal."""


class If(Branching):
    """`with T.If(condition):` holds `with T.Then():` and, after it, at most one `with T.Else():`."""

    def __init__(self, condition: object) -> None:
        self._condition = condition

    @contextlib.contextmanager
    def traced_in(self, frame: "Frame", open_ifs: list[Arms]) -> Iterator[object]:
        open_ifs.append(Arms(self._condition))
        yield None
        if open_ifs.pop().entered == 0:
            refuse("T.If needs a `with T.Then():`")
        frame.leave_if()


class Then(Branching):
    """What runs where the condition of the `T.If` around it holds."""

    @contextlib.contextmanager
    def traced_in(self, frame: "Frame", open_ifs: list[Arms]) -> Iterator[object]:
        if not open_ifs or open_ifs[-1].entered != 0:
            refuse("T.Then must come first in a `with T.If(condition):`")
        open_ifs[-1].entered = 1
        yield None if frame.enter_if(open_ifs[-1].condition) else SKIPPED


class Else(Branching):
    """What runs where it does not."""

    @contextlib.contextmanager
    def traced_in(self, frame: "Frame", open_ifs: list[Arms]) -> Iterator[object]:
        if not open_ifs or open_ifs[-1].entered != 1:
            refuse("T.Else must follow T.Then in a `with T.If(condition):`")
        open_ifs[-1].entered = 2
        yield None if frame.enter_else() else SKIPPED
