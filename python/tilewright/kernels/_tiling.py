"""Chooses the tiles of a matrix product from its shape and the machine."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .. import _core
from ..math import cdiv, next_power_of_2
from ._dispatch import Machine

# What the compiler's model of an H100 leaves out, in cycles.
_CYCLES_PER_FLIPPED_RESULT = 0.049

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

    def choices_on(self, machine: Machine) -> dict[str, int]:
        """What the planner cannot choose well without knowing the number of rows."""
        if not machine.gpu:
            return {"widen_tiles": False}
        if self.cluster is None:
            return {}
        return {"cluster": self.cluster, "blocks_per_multiprocessor": 1, "widen_tiles": False}


class _Problem(NamedTuple):
    M: int
    N: int
    K: int
    element_bytes: int
    transpose_b: bool


def _requests(rows: float, run: int, pitch: int) -> float:
    # The compiler pads rows that TMA could not load.
    return _core.cache_requests(rows, run, pitch if pitch % 16 == 0 else 0)


def _estimated_cycles(tiling: Tiling, processors: int, problem: _Problem) -> float:
    rows, columns, depth, splits, _, flipped = tiling
    M, N, K, size, transpose_b = problem
    cluster = tiling.cluster or 1
    down, across = cdiv(M, rows), cdiv(N, columns)
    from_a = _requests(M / down, depth * size, K * size)
    from_b = _requests(columns, depth * size, K * size) if transpose_b else _requests(depth, columns * size, N * size)
    # A cluster's blocks share the longer side's tile, so they lie along the other side.
    if columns > rows:
        down, from_b = cdiv(down, cluster) * cluster, from_b / cluster
    else:
        across, from_a = cdiv(across, cluster) * cluster, from_a / cluster
    height, width = (columns, rows) if flipped else (rows, columns)
    tiles = down * across * splits
    cycles = _core.product_cycles(
        processors,
        tiles,
        steps=cdiv(K, depth * splits),
        cluster=cluster,
        product_bytes=rows * columns * depth * size,
        shared_bytes=(rows + columns + height + height // 64 * width) * depth * size,
        requests=from_a + from_b,
        distinct_bytes=(M + N) * K * size,
        results=rows * columns,
        result_columns=width,
    )
    if flipped:
        cycles += cdiv(tiles, processors) * rows * columns * _CYCLES_PER_FLIPPED_RESULT
    return cycles + (_core.joining_cycles(splits * M * N) if splits > 1 else 0)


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
def _fastest(processors: int, problem: _Problem, column_step: int, plain: bool, side: int) -> Tiling:
    M, N, _, element_bytes, _ = problem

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
            if M > rows or (M > 32 and rows >= columns):
                yield Tiling(rows, columns, depth, 1, 2, flipped)

    return min(tilings(), key=lambda tiling: _estimated_cycles(tiling, processors, problem))


def ranked_tilings(processors: int, M: int, N: int, K: int, element_bytes: int, transpose_b: bool) -> list[Tiling]:
    """Plain tilings with sides that are powers of two, the fastest on an H100 first."""
    problem = _Problem(M, N, K, element_bytes, transpose_b)
    side = _LONGEST_SIDES.get(element_bytes, 256)
    tilings = [
        Tiling(rows, columns, run // element_bytes)
        for rows, columns, _ in _tiles(M, 32, plain=True)
        for run in (128, 64)
        if rows.bit_count() == columns.bit_count() == 1 and max(rows, columns) <= side
    ]
    return sorted(tilings, key=lambda tiling: _estimated_cycles(tiling, processors, problem))


@functools.lru_cache(maxsize=1024)
def _cpu_tiling(machine: Machine, M: int, N: int, K: int, dtype: str, transpose_b: bool, plain: bool) -> Tiling:
    # With no more rows than this, the compiler multiplies by a transposed operand where it lies.
    if M > _core.MOST_INNER_PRODUCT_ROWS:
        step = max(next_power_of_2(M) // 16, 8)
        M = cdiv(M, step) * step
    # The second operand has to be transposed, so it had better be the small one. The result is transposed too.
    flipped = transpose_b and not plain and _core.MOST_INNER_PRODUCT_ROWS < M <= min(N, K) // 4
    height, width = (N, M) if flipped else (M, N)
    rows, columns, depth = _core.cpu_product_tile(machine.target, height, width, K, dtype, transpose_b)
    columns = min(columns, _core.MAX_TILE_ELEMENTS // depth)
    rows = min(rows, max(height, 1), _core.MAX_TILE_ELEMENTS // max(columns, depth))
    return Tiling(columns, rows, depth, flipped=True) if flipped else Tiling(rows, columns, depth)


def choose_tiling(
    machine: Machine,
    M: int,
    N: int,
    K: int,
    element_bytes: int,
    transpose_b: bool = True,
    column_step: int = 16,
    plain: bool = False,
    fast_sums: bool = False,
    dtype: str = "float32",
) -> Tiling:
    """On a GPU the columns are a multiple of `column_step`. A `plain` tiling is neither split nor flipped."""
    if not machine.gpu:
        return _cpu_tiling(machine, M, N, K, dtype, transpose_b, plain)
    if not machine.hopper:
        rows = min(max(next_power_of_2(M), 16), 128 if element_bytes < 4 else 64)
        return Tiling(rows, 128, 64 // element_bytes)
    side = 320 if fast_sums and element_bytes == 1 else _LONGEST_SIDES.get(element_bytes, 320)
    # Over many waves the last one matters little, and the tile that draws the least power wins.
    if M > (8192 if element_bytes == 2 else 1024) and cdiv(M, 128) * cdiv(N, 256) > 6 * machine.processors:
        return Tiling(128, min(256, side) // column_step * column_step, 128 // element_bytes, cluster=2)
    # Nearby heights share a choice, which saves both choosing and compiling.
    step = max(next_power_of_2(M) // 32, 8 if M <= 8 else 16)
    problem = _Problem(max(cdiv(M, step), 1) * step, N, K, element_bytes, transpose_b)
    return _fastest(machine.processors, problem, column_step, plain, side)
