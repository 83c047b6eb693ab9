"""Sequences of different lengths that lie end to end. Sequence `s` holds tokens `Starts[s]` up to `Starts[s + 1]`."""

import math
from typing import Any

import tilewright.language as T

from .._core import ArgumentError
from ._dispatch import Array


def check_packed(name: str, q: Array, k: Array, starts: Array | None) -> None:
    if starts is not None and (q.shape[0] != 1 or q.shape[1] != k.shape[1] or math.prod(starts.shape) < 2):
        raise ArgumentError(
            f"{name}: q and k must be a batch of one with the same tokens, and starts must bound at least one "
            f"sequence, but their shapes are {tuple(q.shape)}, {tuple(k.shape)} and {tuple(starts.shape)}"
        )


def count_tiles(Starts: Any, tokens: Any, rows: int) -> Any:
    """Enough tiles for any lengths, so that the host need not read them. At most one for each sequence stays empty."""
    return T.ceildiv(tokens, rows) if Starts is None else tokens // rows + Starts.shape[0] - 1


def first_tile(sequence: Any, start: Any, rows: int) -> Any:
    return start // rows + sequence


@T.macro
def locate(Starts: Any, tokens: Any, rows: int, tile: Any) -> Any:
    """The number, the first token and the length of the tile's sequence, and the tile's first row within it."""
    if Starts is None:
        return 0, 0, tokens, tile * rows
    low = T.alloc_var(T.int32, 0)
    high = T.alloc_var(T.int32, Starts.shape[0] - 1)
    while high - low > 1:
        middle = (low + high) // 2
        if first_tile(middle, Starts[middle], rows) <= tile:
            low = middle
        else:
            high = middle
    sequence = T.int32(low)
    start = Starts[sequence]
    return sequence, start, Starts[sequence + 1] - start, (tile - first_tile(sequence, start, rows)) * rows
