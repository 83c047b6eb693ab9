"""Chooses the tiles of a matrix product from its shape and the machine."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..math import cdiv, next_power_of_2
from ._dispatch import Machine

# An H100's rates in one cycle, and its delays in cycles, fitted to timings of some 900 tilings of 39 shapes.
_PRODUCT_BYTES = 4230
"""Multiply-adds of a multiprocessor, times the size of an element."""
_SHARED_BYTES = 149
_LOADED_BYTES = 71
_CACHE_BYTES = 11400
_MEMORY_BYTES = 1600
_CLUSTER_CYCLES = 2900
_SECOND_LAUNCH_CYCLES = 5100
_CYCLES_PER_PART = 0.0016
_CYCLES_PER_RESULT = {False: 0.19, True: 0.25}
"""By whether the tile is flipped."""

_MOST_COLUMNS = {64: 256, 128: 320, 192: 192, 256: 160}
"""What registers hold of an accumulator with so many rows."""
_LONGEST_SIDES = {1: 192, 4: 128}
"""By the size of an element: float8 and float32 need registers for partial sums too. The other side is up to 128."""


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    splits: int = 1
    """How many blocks share the sum over K."""
    cluster: int | None = None
    flipped: bool = False
    """The block computes the transpose, since wgmma takes columns in eights, but rows only in sixty-fours."""

    @property
    def choices(self) -> dict[str, int]:
        """What the planner cannot choose well without knowing the number of rows."""
        return {} if self.cluster is None else {"cluster": self.cluster, "blocks_per_multiprocessor": 1}


def _overlapped(power: float, *times: float) -> float:
    """Between the sum of the times, at a power of 1, and their maximum."""
    return sum(time**power for time in times) ** (1 / power)


def _estimated_cycles(tiling: Tiling, processors: int, M: int, N: int, K: int, element_bytes: int) -> float:
    rows, columns, depth, splits, _, flipped = tiling
    cluster = tiling.cluster or 1
    # A cluster's blocks share the longer side's tile, so they lie along the other side.
    along, across = (cdiv(M, rows), cdiv(N, columns))[:: 1 if columns > rows else -1]
    tiles = cdiv(along, cluster) * cluster * across * splits
    waves, length = cdiv(tiles, processors), cdiv(K, depth * splits) * depth * element_bytes
    loaded = rows + columns
    read_by_wgmma = (columns if flipped else rows) + rows * columns / 64
    step = _overlapped(
        8, rows * columns / _PRODUCT_BYTES, (loaded + read_by_wgmma) / _SHARED_BYTES, loaded / _LOADED_BYTES
    )
    from_cache = tiles * length * (min(rows, columns) + max(rows, columns) / cluster) / _CACHE_BYTES
    from_memory = (M + N) * K * element_bytes / _MEMORY_BYTES
    return (
        _overlapped(3.3, waves * length * step, from_cache, from_memory)
        + waves * rows * columns * _CYCLES_PER_RESULT[flipped]
        + (_SECOND_LAUNCH_CYCLES + splits * M * N * _CYCLES_PER_PART if splits > 1 else 0)
        + (_CLUSTER_CYCLES if cluster > 1 else 0)
    )


def _tiles(M: int, column_step: int, plain: bool) -> Iterator[tuple[int, int, bool]]:
    """Rows, columns and whether flipped."""
    for rows, columns in itertools.product(_MOST_COLUMNS, range(256, 31, -column_step)):
        if columns <= _MOST_COLUMNS[rows]:
            yield rows, columns, False
    if plain:
        return
    heights = {max(next_power_of_2(M), 8)} if M <= 64 else {cdiv(M, 16 * parts) * 16 for parts in range(1, 6)}
    for rows, columns in itertools.product(sorted(heights), _MOST_COLUMNS):
        if rows <= _MOST_COLUMNS[columns]:
            yield rows, columns, True


@functools.lru_cache(maxsize=1024)
def _fastest(
    processors: int, M: int, N: int, K: int, element_bytes: int, column_step: int, plain: bool, side: int
) -> Tiling:
    def tilings() -> Iterator[Tiling]:
        for rows, columns, flipped in _tiles(M, column_step, plain):
            if max(rows, columns) > side or rows * columns > 128 * side:
                continue
            # Longer runs along K are faster from memory, where there is room for enough stages of them.
            depth = (256 if rows + columns <= (288 if M <= 64 else 160) else 128) // element_bytes
            tiles = cdiv(M, rows) * cdiv(N, columns)
            for splits in (1,) if plain else (1, 2, 3, 4, 8):
                if splits == 1 or tiles * splits <= processors:
                    yield Tiling(rows, columns, depth, splits, 1, flipped)
            if M > 128:
                yield Tiling(rows, columns, depth, 1, 2, flipped)

    return min(tilings(), key=lambda tiling: _estimated_cycles(tiling, processors, M, N, K, element_bytes))


def choose_tiling(
    machine: Machine,
    M: int,
    N: int,
    K: int,
    element_bytes: int,
    column_step: int = 16,
    plain: bool = False,
    fast_sums: bool = False,
) -> Tiling:
    """The columns are a multiple of `column_step`. A `plain` tiling is neither split nor flipped."""
    if not machine.gpu:
        return Tiling(16 if M <= 16 else 128, 256, 64)
    if not machine.hopper:
        rows = min(max(next_power_of_2(M), 16), 128 if element_bytes < 4 else 64)
        return Tiling(rows, 128, 64 // element_bytes)
    side = 320 if fast_sums and element_bytes == 1 else _LONGEST_SIDES.get(element_bytes, 320)
    # Over many waves the last one matters little, and the tile that draws the least power wins.
    if M > 1024 and cdiv(M, 128) * cdiv(N, 256) > 6 * machine.processors:
        return Tiling(128, min(256, side) // column_step * column_step, 128 // element_bytes, cluster=2)
    # Nearby heights share a choice, which saves both choosing and compiling.
    step = max(next_power_of_2(M) // 32, 8 if M <= 8 else 16)
    return _fastest(machine.processors, max(cdiv(M, step), 1) * step, N, K, element_bytes, column_step, plain, side)
