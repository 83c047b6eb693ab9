"""What stands in for a schedule when the compiler is to choose one."""

import dataclasses
from typing import NoReturn

from ..language._trace import refuse
from .nodes import Operation


@dataclasses.dataclass(frozen=True)
class AutomaticSchedule:
    """Tells `build` and `lower` to schedule as `te.create_prim_func` does."""

    outputs: list[Operation]

    def __getitem__(self, stage: object) -> NoReturn:
        refuse("a ready schedule has no stages to change; start from te.create_schedule to schedule by hand")
