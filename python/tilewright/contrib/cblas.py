"""A matrix product by NumPy's BLAS, as an extern stage for the CPU. No built-in operator uses it."""

from typing import Any

from .. import te, tir
from ..runtime.ndarray import NDArray
from ..runtime.registry import register_func

_NAME = "tvm.contrib.cblas.matmul"


@register_func(_NAME)
def _multiply(a: NDArray, b: NDArray, c: NDArray, transa: bool = False, transb: bool = False) -> None:
    x, y = a.numpy(), b.numpy()
    c.copyfrom((x.T if transa else x) @ (y.T if transb else y))


def matmul(lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False, **options: Any) -> te.Tensor:
    """The product of two matrices, either of which may be transposed first. `options` are those of `te.extern`."""
    return te.extern(
        (lhs.shape[int(transa)], rhs.shape[int(not transb)]),
        [lhs, rhs],
        lambda ins, outs: tir.call_packed(_NAME, *ins, outs[0], transa, transb),
        **{"name": "C", **options},
    )
