"""Exchanges between threads, and reducers."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _core
from . import dtypes
from ._trace import builder, current, refuse, require_trace, target_name
from .values import Buffer, Element, Expr, handle_of, handles_of, whole_buffer

_JOINS = {"sum": _core.Join.ADD, "max": _core.Join.MAX, "min": _core.Join.MIN}


@dataclasses.dataclass(frozen=True)
class CommReducer:
    """A combining function, with an identity for each value that it joins."""

    function: Callable[..., Any]
    identities: tuple[object, ...]

    def combine(self, low: Sequence[_core.Value], high: Sequence[_core.Value]) -> list[_core.Value]:
        first, second = tuple(map(Expr, low)), tuple(map(Expr, high))
        is_flat = len(low) == 1 or len(inspect.signature(self.function).parameters) != 2
        result = self.function(*first, *second) if is_flat else self.function(first, second)
        return [handle_of(value) for value in (result if isinstance(result, tuple | list) else (result,))]


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[object]) -> CommReducer:
    """An associative function for `T.tvm_thread_allreduce`, such as `T.comm_reducer(lambda x, y: x + y, [0])`.

    With several identities it takes two tuples, or all their values in a row, and gives a tuple.
    """
    if not callable(combiner) or not isinstance(identity, tuple | list) or not identity:
        refuse("T.comm_reducer takes a function and a list of identities, as in T.comm_reducer(T.max, [-1])")
    return CommReducer(combiner, tuple(identity))


def attr(node: CommReducer, attr_key: str, value: object = None) -> contextlib.AbstractContextManager[None]:
    """`with T.attr(T.comm_reducer(...), "reduce_scope", handle)` names the function of the all-reductions inside."""
    combiners = require_trace("T.attr").combiners
    if attr_key != "reduce_scope" or not isinstance(node, CommReducer):
        refuse(f'T.attr takes only a T.comm_reducer with the key "reduce_scope", but got {node!r} and {attr_key!r}')
    return _pushed(combiners, node)


@contextlib.contextmanager
def _pushed(combiners: list[CommReducer], node: CommReducer) -> Iterator[None]:
    combiners.append(node)
    try:
        yield
    finally:
        combiners.pop()


def tvm_thread_allreduce(size: object, *args: object, dtype: object = None) -> None:
    """`(1, value, condition, out[0], thread_index)` joins `value` along that thread axis, into each thread's `out[0]`.

    Threads where `condition` is false give the identity. With a larger `size` there are as many values and outputs.
    Several thread indices may follow.
    """
    what = "T.tvm_thread_allreduce"
    if not current().combiners:
        refuse(f'{what} must be inside `with T.attr(T.comm_reducer(...), "reduce_scope", ...)`')
    count = handle_of(size).number
    if not isinstance(count, int) or count < 1 or len(args) < 2 * count + 2:
        refuse(f"{what} takes a constant count, so many values, a condition, so many outputs, and a thread index")
    combiner = current().combiners[-1]
    values, condition, axes = args[:count], handle_of(args[count]), args[2 * count + 1 :]
    outputs = [output for output in args[count + 1 : 2 * count + 1] if isinstance(output, Element)]
    if len(outputs) != count:
        refuse(f"{what} stores its result in an element written in place, such as `out[0]`")
    identities = handles_of(combiner.identities)
    totals = builder().all_reduce(handles_of(values), condition, identities, handles_of(axes), combiner.combine)
    for output, total in zip(outputs, totals, strict=True):
        output.store(Expr(total))


def tvm_warp_shuffle(mask: object, value: object, lane: object, width: object = 32, warp_size: object = 32) -> Expr:
    """The `value` of thread `lane`, counted within this thread's run of `width`. `mask` and `warp_size` are hints."""
    return Expr(builder().warp_shuffle(handle_of(value), handle_of(lane), handle_of(width)))


def alloc_reducer(shape: object, dtype: object, op: str = "sum", replication: str | None = None) -> Buffer:
    """A fragment whose elements many iterations of a `T.Parallel` may update, as in `r[i] += x[i, j]`.

    `op` is "sum", "max" or "min", and it starts at that identity. Call `T.finalize_reducer` before any other use.
    `replication` is a hint.
    """
    if op not in list(_JOINS):
        refuse(f'T.alloc_reducer: op must be "sum", "max" or "min", but is {op!r}')
    if replication not in (None, "all", "none"):
        refuse(f'T.alloc_reducer: replication must be "all" or "none", but is {replication!r}')
    name, code = target_name("reducer"), dtypes.dtype(dtype).code
    return Buffer(require_trace("T.alloc_reducer").builder.allocate_reducer(name, code, handles_of(shape), _JOINS[op]))


def finalize_reducer(reducer: object, batch: int = 1) -> None:
    """Joins the threads' partial results into the reducer. `batch` is a hint."""
    builder().finalize_reducer(whole_buffer(reducer, "T.finalize_reducer").selection)
