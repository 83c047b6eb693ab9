"""Launches, loops, thread indices and barriers."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _core
from ._trace import builder, refuse, require_trace
from .values import Expr, handle_of, handles_of, indices_from, known_truth


class Kernel:
    """`with T.Kernel(*grid, threads=128) as indices`: one launch. `prelude` is CUDA source to put before it.

    With `cluster`, so many neighbours along the first axis run together, and may share loads and signal each other.

    With `is_npu=True`, the indices are the block's and the vector core's. If `threads` is then given, as 1 or 2, the
    compiler divides the vector work, and the block's index comes alone.
    """

    def __init__(
        self, *grid: object, threads: object = None, prelude: str | None = None, is_npu: bool = False, cluster: int = 1
    ) -> None:
        self._cluster = cluster
        self._grid, self._threads, self._prelude, self._is_npu = grid, threads, prelude, is_npu

    def __enter__(self) -> Any:
        trace = require_trace("T.Kernel")
        if trace.eager is not None:
            trace.eager.require_constants()
        grid, threads = handles_of(self._grid), self._threads
        if self._is_npu:
            trace.is_npu = True
            indices = trace.builder.begin_npu_launch(grid, None if threads is None else handle_of(threads), trace.names)
        else:
            indices = trace.builder.begin_launch(grid, handles_of(128 if threads is None else threads), trace.names)
        trace.builder.form_clusters(handle_of(self._cluster))
        if self._prelude is not None:
            trace.builder.import_source(self._prelude)
        return indices_from(indices)

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            builder().end_launch()


@dataclasses.dataclass(frozen=True)
class Loop:
    """What a `for` statement of a kernel runs over."""

    begin: Callable[[Sequence[str]], list[_core.Value]]
    """Opens the loop, given the names of its indices, and returns them."""
    depth: int = 1
    """How many of the builder's scopes that opens."""

    def __iter__(self) -> Iterator[Any]:  # With NoReturn, editors would take every loop's body for dead code.
        refuse("a run-time loop must be a `for` statement in a function decorated with @T.prim_func or @T.macro")


def _counted(kind: _core.LoopKind, start: object, stop: object, step: object, stages: int = 0) -> Loop:
    bounds = (0, start) if stop is None else (start, stop)
    first, last, stride = handles_of((*bounds, 1 if step is None else step))
    return Loop(lambda names: [builder().begin_for(kind, first, last, stride, stages, names[0] if names else "i")])


def serial(start: object, stop: object = None, step: object = None) -> Loop:
    """A sequential loop, with the arguments of `range`. They may be run-time values."""
    return _counted(_core.LoopKind.SERIAL, start, stop, step)


def unroll(
    start: object, stop: object = None, step: object = None, *, explicit: bool = False, unroll_factor: int | None = None
) -> Loop:
    """A serial loop with a hint to unroll it. With `unroll_factor`, how far is left to the back end."""
    return _counted(_core.LoopKind.UNROLLED if unroll_factor is None else _core.LoopKind.SERIAL, start, stop, step)


def vectorized(start: object, stop: object = None) -> Loop:
    """A serial loop with a hint to run it as vectors."""
    return _counted(_core.LoopKind.VECTORIZED, start, stop, None)


def Pipelined(
    start: object,
    stop: object = None,
    num_stages: int = 0,
    order: object = None,
    stage: object = None,
    sync: object = None,
    group: object = None,
) -> Loop:
    """A serial loop whose loads may run `num_stages` iterations ahead."""
    for name, schedule in (("order", order), ("stage", stage), ("sync", sync), ("group", group)):
        if schedule:
            refuse(
                f"T.Pipelined does not take a manual schedule (`{name}`); give num_stages, and the compiler plans it"
            )
    if not hasattr(num_stages, "__index__") or abs(num_stages.__index__()) >= 2**31:
        refuse(f"num_stages must be a small integer, but got {num_stages!r}")
    return _counted(_core.LoopKind.PIPELINED, start, stop, None, num_stages.__index__())


def Parallel(
    *extents: object,
    coalesced_width: object = None,
    loop_layout: object = None,
    prefer_async: object = None,
    annotations: object = None,
) -> Loop:
    """Independent iterations, shared out among the block's threads. The keywords are hints."""
    sizes = handles_of(extents)
    return Loop(lambda names: builder().begin_parallel(sizes, names))


def parallel(extent: object) -> Loop:
    """`T.Parallel` over one dimension."""
    return Parallel(extent)


def grid(*extents: object) -> Loop:
    """Nested serial loops."""
    if not extents:
        refuse("T.grid needs at least one extent")
    loops = [serial(extent) for extent in extents]
    return Loop(lambda names: [loop.begin(names[k : k + 1])[0] for k, loop in enumerate(loops)], len(loops))


def Persistent(domain: object, wave_size: object, index: object, group_size: object = 8) -> Loop:
    """Worker `index` of `wave_size` visits its share of a grid of tiles, so that each tile is visited once."""
    sizes, options = handles_of(domain), handles_of((wave_size, index, group_size))
    return Loop(lambda names: builder().begin_persistent(sizes, options[0], options[1], options[2], names))


def get_thread_binding(dim: int = 0) -> Expr:
    """The thread's index along x, y or z. Using it fixes the block's thread count."""
    return Expr(builder().thread_axis(dim)[0])


def get_block_binding(dim: int = 0) -> Expr:
    """The block's index along x, y or z."""
    return Expr(builder().block_axis(dim)[0])


class BoundIndex(Expr):
    """A thread or block index, which a `for` statement takes as a loop of which each runs its own iteration."""

    __slots__ = ()


def thread_binding(start: object, stop: object = None, thread: str | None = None) -> BoundIndex:
    """The index of `thread`, such as "threadIdx.x", as a value or a loop. The range must be the launch's."""
    if isinstance(stop, str):
        stop, thread = None, stop
    kind, _, axis = str(thread).partition(".")
    if kind not in ("threadIdx", "blockIdx") or axis not in ("x", "y", "z"):
        refuse(f'T.thread_binding takes a thread such as "threadIdx.x" or "blockIdx.y", not {thread!r}')
    index, count = (builder().thread_axis if kind == "threadIdx" else builder().block_axis)("xyz".index(axis))
    first, last = handles_of((0, start) if stop is None else (start, stop))
    if first.number != 0 or not (last.identity == count.identity or known_truth(Expr(last) == Expr(count))):
        refuse(f"T.thread_binding runs from {first} to {last}, but T.Kernel gives {thread} the range 0 to {count}")
    return BoundIndex(index)


def sync_threads(barrier_id: object = None, arrive_count: object = None) -> None:
    """A barrier for the block, or, on a numbered barrier, for `arrive_count` of its threads."""
    builder().sync_threads(*(None if value is None else handle_of(value) for value in (barrier_id, arrive_count)))


def sync_grid() -> None:
    """A barrier for all blocks. On a GPU, the whole grid must then fit on the device at once."""
    builder().sync_grid()
