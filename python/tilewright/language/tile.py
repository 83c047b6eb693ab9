"""`T.tile`: the Ascend dialect's vector operations. The destination comes first.

Operands are tiles or slices with equally many elements, which pair up in row-major order whatever their shapes.
"""

import operator
from typing import NoReturn

from .. import _core
from . import tiles
from ._trace import UnknownName, builder
from .values import Region, handle_of, selection_of


def _tile_or_scalar(operand: object) -> _core.Selection | _core.Value:
    return operand.selection if isinstance(operand, Region) else handle_of(operand)


def _map(name: str, dst: object, *sources: object) -> None:
    what = f"T.tile.{name}"
    rest = [_tile_or_scalar(source) for source in sources[1:]]
    builder().tile_map(name, selection_of(dst, what), [selection_of(sources[0], what), *rest])


class _Unary:
    """Sets each element of `dst` to a function of that of `src0`."""

    def __init__(self, name: str, formula: str) -> None:
        self.__name__, self.__doc__ = name, f"`dst = {formula}`, for each element."

    def __call__(self, dst: object, src0: object) -> None:
        _map(self.__name__, dst, src0)


class _Binary:
    """Sets each element of `dst` to a function of those of `src0` and `src1`, which may be a scalar."""

    def __init__(self, name: str, formula: str) -> None:
        self.__name__ = name
        self.__doc__ = f"`dst = {formula}`, for each element. `src1` may be a scalar or one element of a buffer."

    def __call__(self, dst: object, src0: object, src1: object) -> None:
        _map(self.__name__, dst, src0, src1)


add = _Binary("add", "src0 + src1")
sub = _Binary("sub", "src0 - src1")
mul = _Binary("mul", "src0 * src1")
div = _Binary("div", "src0 / src1")
max = _Binary("max", "max(src0, src1)")
min = _Binary("min", "min(src0, src1)")
axpy = _Binary("axpy", "dst + src0 * src1")
mul_add_dst = _Binary("mul_add_dst", "dst + src0 * src1")
bitwise_and = _Binary("bitwise_and", "src0 & src1")
bitwise_or = _Binary("bitwise_or", "src0 | src1")
bitwise_xor = _Binary("bitwise_xor", "src0 ^ src1")
bitwise_lshift = _Binary("bitwise_lshift", "src0 << src1")
bitwise_rshift = _Binary("bitwise_rshift", "src0 >> src1")
bitwise_not = _Unary("bitwise_not", "~src0")
abs = _Unary("abs", "abs(src0)")
exp = _Unary("exp", "exp(src0)")
ln = _Unary("ln", "log(src0)")
sqrt = _Unary("sqrt", "sqrt(src0)")
rsqrt = _Unary("rsqrt", "1 / sqrt(src0)")
reciprocal = _Unary("reciprocal", "1 / src0")
relu = _Unary("relu", "max(src0, 0)")
sigmoid = _Unary("sigmoid", "1 / (1 + exp(-src0))")
silu = _Unary("silu", "src0 / (1 + exp(-src0))")
fill = tiles.fill


def cast(dst: object, src: object, mode: str = "CAST_NONE", count: object = None) -> None:
    """Converts the first `count` elements, or all, rounding by a mode such as "CAST_RINT"."""
    to, source = selection_of(dst, "T.tile.cast"), selection_of(src, "T.tile.cast")
    builder().tile_cast(to, source, str(mode), None if count is None else handle_of(count))


def gather(dst: object, src: object, src_offset: object, src_base_addr: object = 0) -> None:
    """Takes the elements that lie `src_base_addr` plus each offset, in bytes, after the start of `src`."""
    to, source, offsets = (selection_of(operand, "T.tile.gather") for operand in (dst, src, src_offset))
    builder().tile_gather(to, source, offsets, handle_of(src_base_addr))


def broadcast(dst: object, src: object, axis: int | None = None) -> None:
    """Repeats `src` along the dimension `axis` of `dst`, which may be left out where the shapes imply it."""
    to, source = selection_of(dst, "T.tile.broadcast"), selection_of(src, "T.tile.broadcast")
    builder().tile_broadcast(to, source, None if axis is None else operator.index(axis))


def createvecindex(dst: object, firstValue: object = 0) -> None:
    """Fills `dst` with the numbers from `firstValue` upwards."""
    builder().tile_indices(selection_of(dst, "T.tile.createvecindex"), handle_of(firstValue))


def compare(dst: object, src0: object, src1: object, mode: str) -> None:
    """Writes one bit for each element, lowest first. `mode` is "EQ", "NE", "GT", "GE", "LT" or "LE"."""
    mask, first = selection_of(dst, "T.tile.compare"), selection_of(src0, "T.tile.compare")
    builder().tile_compare(mask, first, _tile_or_scalar(src1), str(mode))


def select(dst: object, selMask: object, src0: object, src1: object, selMode: str) -> None:
    """Takes `src0` where the mask's bit is set, and else `src1`.

    `selMode` is "VSEL_TENSOR_SCALAR_MODE" for a scalar and "VSEL_TENSOR_TENSOR_MODE" for a tile. With
    "VSEL_CMPMASK_SPR", every 256 bytes of elements use the mask's first bits again.
    """
    to, mask, first = (selection_of(operand, "T.tile.select") for operand in (dst, selMask, src0))
    builder().tile_select(to, mask, first, _tile_or_scalar(src1), str(selMode))


def __getattr__(name: str) -> NoReturn:
    raise UnknownName(f"T.tile.{name} is not supported")
