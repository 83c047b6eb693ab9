"""Operators on each element. Their operands are tensors or scalars, and broadcast as in NumPy."""

from collections.abc import Sequence

from .._formulas import describe
from ..language import dtypes
from ..language.values import handle_of
from ..te.nodes import Tensor
from ..te.operations import sizes_of
from ._calls import node, nodes, operand, ops


class _Unary:
    """A function of each element of a tensor."""

    def __init__(self, name: str) -> None:
        self.__name__, self.__doc__ = name, describe(name)

    def __call__(self, x: object) -> Tensor:
        return Tensor(ops.elementwise(self.__name__, [operand(x)]))


class _Binary:
    """A function of each pair of elements. Operands are tensors or scalars, and broadcast as in NumPy."""

    def __init__(self, name: str) -> None:
        self.__name__, self.__doc__ = name, describe(name)

    def __call__(self, lhs: object, rhs: object) -> Tensor:
        return Tensor(ops.elementwise(self.__name__, [operand(lhs), operand(rhs)]))


add, subtract, multiply, divide, power = map(_Binary, ["add", "subtract", "multiply", "divide", "power"])
floor_divide, floor_mod, maximum, minimum = map(_Binary, ["floor_divide", "floor_mod", "maximum", "minimum"])
trunc_divide, trunc_mod = map(_Binary, ["trunc_divide", "trunc_mod"])
equal, not_equal, less, less_equal = map(_Binary, ["equal", "not_equal", "less", "less_equal"])
greater, greater_equal = map(_Binary, ["greater", "greater_equal"])
logical_and, logical_or, left_shift, right_shift = map(
    _Binary, ["logical_and", "logical_or", "left_shift", "right_shift"]
)
bitwise_and, bitwise_or, bitwise_xor = map(_Binary, ["bitwise_and", "bitwise_or", "bitwise_xor"])
negative, abs, logical_not, bitwise_not = map(_Unary, ["negative", "abs", "logical_not", "bitwise_not"])
exp, log, log2, log10, sqrt, rsqrt = map(_Unary, ["exp", "log", "log2", "log10", "sqrt", "rsqrt"])
sigmoid, tanh, erf, sin, cos, tan = map(_Unary, ["sigmoid", "tanh", "erf", "sin", "cos", "tan"])
floor, ceil, trunc, round = map(_Unary, ["floor", "ceil", "trunc", "round"])
isnan, isinf, isfinite = map(_Unary, ["isnan", "isinf", "isfinite"])


def where(condition: object, x: object, y: object) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere."""
    return Tensor(ops.where(operand(condition), operand(x), operand(y)))


def cast(x: Tensor, dtype: object) -> Tensor:
    """Each element converted to `dtype`."""
    return Tensor(ops.convert(node("cast", x), dtypes.dtype(dtype).code))


def clip(x: Tensor, a_min: object, a_max: object) -> Tensor:
    """Has the type of `x`."""
    return Tensor(ops.clip(node("clip", x), operand(a_min), operand(a_max)))


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """The sum of the tensors, element by element."""
    return Tensor(ops.add_all(nodes("elemwise_sum", xs)))


def full(shape: object, dtype: object, fill_value: object) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    return Tensor(ops.full(sizes_of(shape), dtypes.dtype(dtype).code, handle_of(fill_value)))
