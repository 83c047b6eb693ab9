"""Operations on whole tiles, and atomics."""

import enum
import operator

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
    """Sets every element of a buffer or a slice."""
    builder().fill(selection_of(buffer, "T.fill"), handle_of(value))


def clear(buffer: object) -> None:
    """Sets every element of a buffer or a slice to zero."""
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


def _check_policy(what: str, policy: object) -> None:
    if policy not in list(GemmWarpPolicy):
        refuse(f"{what}: policy must be a T.GemmWarpPolicy, but is {policy!r}")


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
    multiply("T.gemm", (A, B, C), (transpose_A, transpose_B), policy, clear_accum, asynchronous=False)


def multiply(
    what: str,
    tiles: tuple[object, ...],
    transposes: tuple[bool, bool],
    policy: object,
    clear: object,
    asynchronous: bool,
) -> None:
    """What `T.gemm` and `T.wgmma_gemm` share."""
    _check_policy(what, policy)
    a, b, c = (selection_of(tile, what) for tile in tiles)
    builder().gemm(a, b, c, bool(transposes[0]), bool(transposes[1]), handle_of(clear), asynchronous)


def gemm_sp(
    A_sparse: object,
    E: object,
    B: object,
    C: object,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: object = False,
    k_pack: int = 1,
) -> None:
    """`T.gemm` with a 2:4-sparse A, given as its kept half and the metadata E of `tilewright.sparse.compress`."""
    _check_policy("T.gemm_sp", policy)
    a, e, b, c = (selection_of(operand, "T.gemm_sp") for operand in (A_sparse, E, B, C))
    builder().sparse_gemm(a, e, b, c, bool(transpose_A), bool(transpose_E), bool(transpose_B), handle_of(clear_accum))


def dp4a(a: object, b: object, c: object) -> None:
    """Adds to the int32 element `c` the dot product of the four int8 that start at the elements `a` and `b`."""
    builder().dp4a(selection_of(a, "T.dp4a"), selection_of(b, "T.dp4a"), selection_of(c, "T.dp4a"))


class _Reduction:
    """Reduces the axis `dim` of `src` into `out`, whose old value is joined in unless `clear`. `batch` is a hint.

    Only the first `real_shape` elements of `src` take part.
    """

    def __init__(self, name: str, result: str, join: _core.Join, magnitudes: bool = False) -> None:
        self.__name__, self._join, self._magnitudes = name, join, magnitudes
        self.__doc__ = f"The {result} along an axis. {_Reduction.__doc__}"

    def __call__(
        self,
        src: object,
        out: object,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        real_shape: object = None,
    ) -> None:
        what = f"T.{self.__name__}"
        combiner = _core.Combiner(self._join, self._magnitudes, bool(nan_propagate))
        source, destination = selection_of(src, what), selection_of(out, what)
        if real_shape is None and not current().is_npu:
            builder().reduce(what, source, destination, operator.index(dim), combiner, bool(clear))
        else:
            sizes = handles_of(() if real_shape is None else real_shape)
            builder().reduce_part(what, source, destination, operator.index(dim), combiner, bool(clear), sizes)


reduce_sum = _Reduction("reduce_sum", "sum", _Join.ADD)
reduce_max = _Reduction("reduce_max", "maximum", _Join.MAX)
reduce_min = _Reduction("reduce_min", "minimum", _Join.MIN)
reduce_abssum = _Reduction("reduce_abssum", "sum of magnitudes", _Join.ADD, magnitudes=True)
reduce_absmax = _Reduction("reduce_absmax", "largest magnitude", _Join.MAX, magnitudes=True)
reduce_bitand = _Reduction("reduce_bitand", "bitwise and", _Join.AND)
reduce_bitor = _Reduction("reduce_bitor", "bitwise or", _Join.OR)
reduce_bitxor = _Reduction("reduce_bitxor", "bitwise exclusive or", _Join.XOR)


def cumsum(src: object, dst: object = None, dim: int = 0, reverse: bool = False) -> None:
    """The inclusive prefix sums along `dim`; in place without `dst`."""
    source = selection_of(src, "T.cumsum")
    destination = source if dst is None else selection_of(dst, "T.cumsum")
    combiner = _core.Combiner(_Join.ADD, False, False)
    builder().scan("T.cumsum", source, destination, operator.index(dim), combiner, bool(reverse))


def _atomic(
    what: str, join: _core.Join, dst: object, value: object, memory_order: str | None, return_prev: bool
) -> Expr | None:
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


def atomic_add(
    dst: object, value: object, memory_order: str | None = None, return_prev: bool = False, use_tma: bool = False
) -> Expr | None:
    """Adds to an element, or to each element of a region, atomically. `use_tma` is a hint."""
    return _atomic("T.atomic_add", _Join.ADD, dst, value, memory_order, return_prev)


def atomic_max(
    dst: object, value: object, memory_order: str | None = None, return_prev: bool = False, use_tma: bool = False
) -> Expr | None:
    """Raises an element, or each element of a region, to at least `value`, atomically. `use_tma` is a hint."""
    return _atomic("T.atomic_max", _Join.MAX, dst, value, memory_order, return_prev)


def atomic_min(
    dst: object, value: object, memory_order: str | None = None, return_prev: bool = False, use_tma: bool = False
) -> Expr | None:
    """Lowers an element, or each element of a region, to at most `value`, atomically. `use_tma` is a hint."""
    return _atomic("T.atomic_min", _Join.MIN, dst, value, memory_order, return_prev)


def atomic_addx2(dst: object, src: object) -> None:
    """Adds two consecutive elements, starting at the two given."""
    builder().atomic_add_consecutive(selection_of(dst, "T.atomic_addx2"), selection_of(src, "T.atomic_addx2"), 2)


def atomic_addx4(dst: object, src: object) -> None:
    """Adds four consecutive elements, starting at the two given."""
    builder().atomic_add_consecutive(selection_of(dst, "T.atomic_addx4"), selection_of(src, "T.atomic_addx4"), 4)
