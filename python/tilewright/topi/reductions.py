"""Reductions over one axis, several, or all."""

from typing import Any

from ..te.nodes import Tensor
from ._calls import node, ops, optional_integers


def _reduce(op: str, data: Tensor, axis: object, keepdims: bool, *more: Any) -> Tensor:
    return Tensor(getattr(ops, op)(node(op, data), ops.Over(optional_integers(op, axis), bool(keepdims)), *more))


def sum(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    """The sum over one axis, several or all. It keeps its type, but counts booleans in int32."""
    return _reduce("sum", data, axis, keepdims)


def mean(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    """The mean over one axis, several or all. That of integers is float32."""
    return _reduce("mean", data, axis, keepdims)


def max(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    """The maximum over one axis, several or all; NaN if an element is."""
    return _reduce("max", data, axis, keepdims)


def min(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    """The minimum over one axis, several or all; NaN if an element is."""
    return _reduce("min", data, axis, keepdims)


def argmax(data: Tensor, axis: object = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The row-major position of the maximum among the reduced axes, or of the first NaN."""
    return _reduce("argmax", data, axis, keepdims, bool(select_last_index))


def argmin(data: Tensor, axis: object = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The row-major position of the minimum among the reduced axes, or of the first NaN."""
    return _reduce("argmin", data, axis, keepdims, bool(select_last_index))
