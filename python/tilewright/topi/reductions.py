"""Reductions over one axis, several, or all."""

from typing import Any

from ..te.nodes import Tensor
from ._calls import node, ops, optional_integers


def _reduce(op: str, data: Tensor, axis: object, keepdims: bool, *more: Any) -> Tensor:
    return Tensor(getattr(ops, op)(node(op, data), ops.Over(optional_integers(op, axis), bool(keepdims)), *more))


def sum(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return _reduce("sum", data, axis, keepdims)


def mean(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return _reduce("mean", data, axis, keepdims)


def max(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return _reduce("max", data, axis, keepdims)


def min(data: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return _reduce("min", data, axis, keepdims)


def argmax(data: Tensor, axis: object = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    return _reduce("argmax", data, axis, keepdims, bool(select_last_index))


def argmin(data: Tensor, axis: object = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    return _reduce("argmin", data, axis, keepdims, bool(select_last_index))
