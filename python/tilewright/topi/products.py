"""Matrix products."""

from typing import Any

from ..language.scalars import cast
from ..language.values import handle_of
from ..te.nodes import Tensor
from ._calls import node, ops, optional_dtype, optional_node


def _factor(value: object) -> Any:
    """A Python float keeps all its digits."""
    if value is None:
        return None
    return handle_of(cast(value, "float64") if isinstance(value, float) else value)


def matmul(
    a: Tensor,
    b: Tensor,
    transp_a: bool = False,
    transp_b: bool = False,
    *,
    out_dtype: object = None,
    alpha: object = None,
    beta: object = None,
    addend: Tensor | None = None,
) -> Tensor:
    """`alpha * a @ b + beta * addend`, with NumPy's `@`. If `beta` is 0, the addend has no effect, even if NaN."""
    op = "matmul"
    product = ops.Product(
        bool(transp_a),
        bool(transp_b),
        optional_dtype(out_dtype),
        _factor(alpha),
        _factor(beta),
        optional_node(op, addend),
    )
    return Tensor(ops.matmul(node(op, a), node(op, b), product))
