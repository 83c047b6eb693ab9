"""Converts arguments for the C++ operators."""

import operator
from typing import Any

from .. import _core
from ..language import dtypes
from ..language._trace import refuse
from ..language.values import handle_of
from ..te.nodes import Tensor

ops = _core.ops


def node(op: str, tensor: object) -> _core.Tensor:
    if not isinstance(tensor, Tensor):
        refuse(f"{op}: a te.Tensor is needed, but got {type(tensor).__name__}; declare inputs with te.placeholder")
    return tensor.node


def optional_node(op: str, tensor: object) -> _core.Tensor | None:
    return None if tensor is None else node(op, tensor)


def nodes(op: str, tensors: object) -> list[_core.Tensor]:
    if not isinstance(tensors, list | tuple):
        refuse(f"{op}: a list of tensors is needed, but got {type(tensors).__name__}")
    return [node(op, tensor) for tensor in tensors]


def operand(value: object) -> Any:
    """A tensor or a scalar."""
    return value.node if isinstance(value, Tensor) else handle_of(value)


def integer(op: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not -(2**63) <= operator.index(value) < 2**63:
        refuse(f"{op}: an integer that fits in 64 bits is needed, but got {value!r}")
    return operator.index(value)


def integers(op: str, values: object) -> list[int]:
    """A lone integer counts as a list of one."""
    return [integer(op, value) for value in (values if isinstance(values, list | tuple | range) else [values])]


def optional_integers(op: str, values: object) -> list[int] | None:
    return None if values is None else integers(op, values)


def optional_dtype(dtype: object) -> Any:
    return None if dtype is None or dtype == "" else dtypes.dtype(dtype).code
