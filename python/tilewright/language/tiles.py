"""Operations on whole tiles, and atomics."""

import enum
import operator
from collections.abc import Callable

from .. import _core
from ._trace import builder, current, refuse
from .values import Element, Expr, Region, handle_of, handles_of, selection_of, whole_buffer

_Join = _core.Join


class GemmWarpPolicy(enum.IntEnum):
    """How warps divide the accumulator. A hint."""

    Square = 0
    FullRow = 1
    FullCol = 2


def copy(
    src: object,
    dst: object,
    enable_relu: bool = False,
    transpose: bool = False,
    pad_value: object = None,
    *,
    coalesced_width: object = None,
    disable_tma: bool = False,
    eviction_policy: object = None,
    prefer_instruction: object = None,
    loop_layout: object = None,
    annotations: object = None,
) -> None:
    """Copies and converts a region. Elements outside the source read as `pad_value`, or else as zero.

    `enable_relu` turns negative elements into zero, and `transpose` swaps the last two dimensions. The other keywords
    are hints.
    """
    source, destination = selection_of(src, "T.copy"), selection_of(dst, "T.copy")
    padding = None if pad_value is None else handle_of(pad_value)
    builder().copy(source, destination, current().is_npu, bool(transpose), bool(enable_relu), padding)


def fill(buffer: object, value: object) -> None:
    builder().fill(selection_of(buffer, "T.fill"), handle_of(value))


def clear(buffer: object) -> None:
    builder().fill(selection_of(buffer, "T.clear"), handle_of(0))


def transpose(src: object, dst: object) -> None:
    """Copies with the last two dimensions swapped."""
    builder().transpose(selection_of(src, "T.transpose"), selection_of(dst, "T.transpose"))


def im2col(
    img: object,
    col: object,
    row_tile: object,
    col_tile: object,
    kernel: object,
    stride: object,
    dilation: object,
    pad: object,
) -> None:
    """Fills `col` with one tile of the (N·OH·OW) by (KH·KW·C) patch matrix of an NHWC image."""
    options = handles_of((row_tile, col_tile, kernel, stride, dilation, pad))
    builder().im2col(whole_buffer(img, "T.im2col").selection, selection_of(col, "T.im2col"), options)


def gemm(
    A: object,
    B: object,
    C: object,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: object = False,
    k_pack: int = 1,
) -> None:
    """Adds the product of A and B to the fragment C, or, if `clear_accum`, sets C to it."""
    if policy not in list(GemmWarpPolicy):
        refuse(f"T.gemm: policy must be a T.GemmWarpPolicy, but is {policy!r}")
    a, b, c = (selection_of(operand, "T.gemm") for operand in (A, B, C))
    builder().gemm(a, b, c, bool(transpose_A), bool(transpose_B), handle_of(clear_accum))


def _reduction(name: str, join: _core.Join, magnitudes: bool = False) -> Callable[..., None]:
    what = f"T.{name}"

    def reduce(
        src: object,
        out: object,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        real_shape: object = None,
    ) -> None:
        """Reduces the axis `dim` into `out`, whose old value is joined in unless `clear`. `batch` is a hint.

        Only the first `real_shape` elements of `src` take part.
        """
        combiner = _core.Combiner(join, magnitudes, bool(nan_propagate))
        source, destination = selection_of(src, what), selection_of(out, what)
        if real_shape is None and not current().is_npu:
            builder().reduce(what, source, destination, operator.index(dim), combiner, bool(clear))
        else:
            sizes = handles_of(() if real_shape is None else real_shape)
            builder().reduce_part(what, source, destination, operator.index(dim), combiner, bool(clear), sizes)

    reduce.__name__ = reduce.__qualname__ = name
    return reduce


reduce_sum = _reduction("reduce_sum", _Join.ADD)
reduce_max = _reduction("reduce_max", _Join.MAX)
reduce_min = _reduction("reduce_min", _Join.MIN)
reduce_abssum = _reduction("reduce_abssum", _Join.ADD, magnitudes=True)
reduce_absmax = _reduction("reduce_absmax", _Join.MAX, magnitudes=True)
reduce_bitand = _reduction("reduce_bitand", _Join.AND)
reduce_bitor = _reduction("reduce_bitor", _Join.OR)
reduce_bitxor = _reduction("reduce_bitxor", _Join.XOR)


def cumsum(src: object, dst: object = None, dim: int = 0, reverse: bool = False) -> None:
    """The inclusive prefix sums along `dim`; in place without `dst`."""
    source = selection_of(src, "T.cumsum")
    destination = source if dst is None else selection_of(dst, "T.cumsum")
    combiner = _core.Combiner(_Join.ADD, False, False)
    builder().scan("T.cumsum", source, destination, operator.index(dim), combiner, bool(reverse))


def _atomic(name: str, join: _core.Join) -> Callable[..., Expr | None]:
    what = f"T.{name}"

    def atomic(
        dst: object, value: object, memory_order: str | None = None, return_prev: bool = False, use_tma: bool = False
    ) -> Expr | None:
        """Updates an element, or each element of a region, atomically. `use_tma` is a hint."""
        orders = _core.MemoryOrder.__members__
        order = orders.get("relaxed" if memory_order is None else memory_order)
        if order is None:
            refuse(f"{what}: memory_order must be one of {', '.join(orders)}, but is {memory_order!r}")
        destination = selection_of(dst, what)
        if isinstance(value, Region) or (isinstance(dst, Region) and type(value) is Element):
            if return_prev:
                refuse(f"{what}: return_prev needs a single element, not a region")
            builder().atomic_region(join, destination, selection_of(value, what), order)
            return None
        previous = builder().atomic_value(join, destination, handle_of(value), order, bool(return_prev))
        return None if previous is None else Expr(previous)

    atomic.__name__ = atomic.__qualname__ = name
    return atomic


atomic_add = _atomic("atomic_add", _Join.ADD)
atomic_max = _atomic("atomic_max", _Join.MAX)
atomic_min = _atomic("atomic_min", _Join.MIN)


def atomic_addx2(dst: object, src: object) -> None:
    """Adds two consecutive elements, starting at the two given."""
    builder().atomic_add_consecutive(selection_of(dst, "T.atomic_addx2"), selection_of(src, "T.atomic_addx2"), 2)


def atomic_addx4(dst: object, src: object) -> None:
    """Adds four consecutive elements, starting at the two given."""
    builder().atomic_add_consecutive(selection_of(dst, "T.atomic_addx4"), selection_of(src, "T.atomic_addx4"), 4)
