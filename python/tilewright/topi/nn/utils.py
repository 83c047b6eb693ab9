"""The ways to say how an image is padded."""

from collections.abc import Sequence
from typing import Any

from ...language._trace import refuse
from .._calls import integers


def pair(value: object) -> list[int]:
    """The vertical and the horizontal value."""
    values = integers("a window", value)
    if len(values) not in (1, 2):
        refuse(f"a window's attribute must have 1 or 2 values, but has {len(values)}")
    return [values[0], values[-1]]


def get_pad_tuple(padding: object, kernel: Sequence[Any]) -> tuple[int, ...]:
    """Top, left, bottom and right. "SAME" adds one less than the kernel's size, with the larger half first."""
    if not isinstance(padding, str):
        widths = integers("padding", padding)
        if len(widths) not in (1, 2, 4):
            refuse(f"padding must have 1, 2 or 4 values, but has {len(widths)}")
        return tuple(widths * (4 // len(widths)))
    if padding not in ("SAME", "VALID"):
        refuse(f"padding must be numbers, 'SAME' or 'VALID', but is {padding!r}")
    height, width = pair(kernel) if padding == "SAME" else (1, 1)
    return height // 2, width // 2, (height - 1) // 2, (width - 1) // 2


def resolved(padding: Any, kernel: object, dilation: object) -> Any:
    """Numbers for a padding that has a name, from the kernel's height and width."""
    if not isinstance(padding, str):
        return padding
    taps = pair(kernel) if padding == "SAME" else (1, 1)
    return get_pad_tuple(padding, [(size - 1) * step + 1 for size, step in zip(taps, pair(dilation), strict=True)])


def plane(shape: Sequence[Any], layout: str) -> list[Any]:
    """The height and the width."""
    sizes = dict(zip(layout, shape, strict=False))
    return [sizes.get("H"), sizes.get("W")]
