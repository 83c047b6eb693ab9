"""`T.tile`: the Ascend dialect's vector operations. The destination comes first.

Operands are tiles or slices with equally many elements, which pair up in row-major order whatever their shapes.
"""

import operator
from collections.abc import Callable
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


def _unary(name: str, formula: str) -> Callable[[object, object], None]:
    def operation(dst: object, src0: object) -> None:
        _map(name, dst, src0)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"`dst = {formula}`, for each element."
    return operation


def _binary(name: str, formula: str) -> Callable[[object, object, object], None]:
    def operation(dst: object, src0: object, src1: object) -> None:
        _map(name, dst, src0, src1)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"`dst = {formula}`, for each element. `src1` may be a scalar or one element of a buffer."
    return operation


add = _binary("add", "src0 + src1")
sub = _binary("sub", "src0 - src1")
mul = _binary("mul", "src0 * src1")
div = _binary("div", "src0 / src1")
max = _binary("max", "max(src0, src1)")
min = _binary("min", "min(src0, src1)")
axpy = _binary("axpy", "dst + src0 * src1")
mul_add_dst = _binary("mul_add_dst", "dst + src0 * src1")
bitwise_and = _binary("bitwise_and", "src0 & src1")
bitwise_or = _binary("bitwise_or", "src0 | src1")
bitwise_xor = _binary("bitwise_xor", "src0 ^ src1")
bitwise_lshift = _binary("bitwise_lshift", "src0 << src1")
bitwise_rshift = _binary("bitwise_rshift", "src0 >> src1")
bitwise_not = _unary("bitwise_not", "~src0")
abs = _unary("abs", "abs(src0)")
exp = _unary("exp", "exp(src0)")
ln = _unary("ln", "log(src0)")
sqrt = _unary("sqrt", "sqrt(src0)")
rsqrt = _unary("rsqrt", "1 / sqrt(src0)")
reciprocal = _unary("reciprocal", "1 / src0")
relu = _unary("relu", "max(src0, 0)")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-src0))")
silu = _unary("silu", "src0 / (1 + exp(-src0))")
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
