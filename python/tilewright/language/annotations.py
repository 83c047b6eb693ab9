"""Layouts, annotations and hints."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ._trace import builder, refuse
from .memory import dynamic
from .values import handle_of, handles_of, known_truth, whole_buffer


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """`fn` maps the logical indices of an array of `shape` to physical ones, possibly of another rank."""

    shape: Any
    fn: Callable[..., object]


class BankConflictFree:
    """Asks for a shared tile's layout to avoid bank conflicts, which the compiler does in any case."""


def make_swizzled_layout(buffer: object, k_major: bool = True, allow_pad: bool = True) -> BankConflictFree:
    """A hint for `T.annotate_layout`. The compiler avoids bank conflicts without it."""
    whole_buffer(buffer, "make_swizzled_layout")
    return BankConflictFree()


def annotate_layout(layouts: Mapping[object, object]) -> None:
    """On a global tensor, a layout moves this launch's accesses. On a tile it is a hint."""
    builder().require_launch("T.annotate_layout")
    for key, layout in layouts.items():
        buffer = whole_buffer(key, "T.annotate_layout")
        if isinstance(layout, Layout):
            shape = handles_of(layout.shape)
            logical = [dynamic(f"index{axis}") for axis in range(len(shape))]
            builder().annotate_layout(buffer.selection, shape, handles_of(logical), handles_of(layout.fn(*logical)))
        elif not isinstance(layout, BankConflictFree) or buffer.selection.scope.name == "GLOBAL":
            refuse(f"T.annotate_layout needs a T.Layout for '{buffer.name}', but got {layout!r}")


def annotate_safe_value(values: Mapping[object, object]) -> None:
    """Reads outside each of these tensors give its value in place of zero."""
    for key, value in values.items():
        builder().annotate_safe_value(whole_buffer(key, "T.annotate_safe_value").selection, handle_of(value))


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """A hint about the order of blocks, which the compiler chooses."""
    builder().require_launch("T.use_swizzle")
    if order not in ("row", "column"):
        refuse(f'T.use_swizzle: order must be "row" or "column", but is {order!r}')


def disable_warp_group_reg_alloc() -> None:
    """A hint about registers, which the compiler budgets."""
    builder().require_launch("a hint about registers")


def assume(condition: object) -> None:
    """Promises that `condition` holds. A hint."""
    if known_truth(condition) is False:
        refuse("T.assume is given a condition that is false at compile time")
