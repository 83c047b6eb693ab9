"""Integer arithmetic for sizing tiles and grids."""

from .language.scalars import ceildiv as cdiv

__all__ = ["cdiv", "next_power_of_2"]


def next_power_of_2(x: int) -> int:
    """The smallest power of two that is at least `x`."""
    return 1 << max(int(x) - 1, 0).bit_length()
