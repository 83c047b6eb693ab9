"""Operators on each element. Their operands are tensors or scalars, and broadcast as in NumPy."""

from collections.abc import Callable, Sequence

from ..language import dtypes
from ..language.values import handle_of
from ..te.nodes import Tensor
from ..te.operations import sizes_of
from ._calls import node, nodes, operand, ops


def _unary(name: str) -> Callable[[object], Tensor]:
    def function(x: object) -> Tensor:
        return Tensor(ops.elementwise(name, [operand(x)]))

    function.__name__ = function.__qualname__ = name
    return function


def _binary(name: str) -> Callable[[object, object], Tensor]:
    def function(lhs: object, rhs: object) -> Tensor:
        return Tensor(ops.elementwise(name, [operand(lhs), operand(rhs)]))

    function.__name__ = function.__qualname__ = name
    return function


add, subtract, multiply, divide, power = map(_binary, ["add", "subtract", "multiply", "divide", "power"])
floor_divide, floor_mod, maximum, minimum = map(_binary, ["floor_divide", "floor_mod", "maximum", "minimum"])
trunc_divide, trunc_mod = map(_binary, ["trunc_divide", "trunc_mod"])
equal, not_equal, less, less_equal = map(_binary, ["equal", "not_equal", "less", "less_equal"])
greater, greater_equal = map(_binary, ["greater", "greater_equal"])
logical_and, logical_or, left_shift, right_shift = map(
    _binary, ["logical_and", "logical_or", "left_shift", "right_shift"]
)
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ["bitwise_and", "bitwise_or", "bitwise_xor"])
negative, abs, logical_not, bitwise_not = map(_unary, ["negative", "abs", "logical_not", "bitwise_not"])
exp, log, log2, log10, sqrt, rsqrt = map(_unary, ["exp", "log", "log2", "log10", "sqrt", "rsqrt"])
sigmoid, tanh, erf, sin, cos, tan = map(_unary, ["sigmoid", "tanh", "erf", "sin", "cos", "tan"])
floor, ceil, trunc, round = map(_unary, ["floor", "ceil", "trunc", "round"])
isnan, isinf, isfinite = map(_unary, ["isnan", "isinf", "isfinite"])


def where(condition: object, x: object, y: object) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere."""
    return Tensor(ops.where(operand(condition), operand(x), operand(y)))


def cast(x: Tensor, dtype: object) -> Tensor:
    return Tensor(ops.convert(node("cast", x), dtypes.dtype(dtype).code))


def clip(x: Tensor, a_min: object, a_max: object) -> Tensor:
    """Has the type of `x`."""
    return Tensor(ops.clip(node("clip", x), operand(a_min), operand(a_max)))


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    return Tensor(ops.add_all(nodes("elemwise_sum", xs)))


def full(shape: object, dtype: object, fill_value: object) -> Tensor:
    return Tensor(ops.full(sizes_of(shape), dtypes.dtype(dtype).code, handle_of(fill_value)))
