"""The docstrings of the element-wise operators, which `topi` and `relay` share."""

_FORMULAS = {
    "add": "lhs + rhs",
    "subtract": "lhs - rhs",
    "multiply": "lhs * rhs",
    "divide": "lhs / rhs",
    "power": "lhs ** rhs",
    "floor_divide": "lhs // rhs",
    "floor_mod": "lhs % rhs",
    "trunc_divide": "trunc(lhs / rhs)",
    "trunc_mod": "lhs - trunc(lhs / rhs) * rhs",
    "maximum": "max(lhs, rhs)",
    "minimum": "min(lhs, rhs)",
    "equal": "lhs == rhs",
    "not_equal": "lhs != rhs",
    "less": "lhs < rhs",
    "less_equal": "lhs <= rhs",
    "greater": "lhs > rhs",
    "greater_equal": "lhs >= rhs",
    "logical_and": "lhs and rhs",
    "logical_or": "lhs or rhs",
    "left_shift": "lhs << rhs",
    "right_shift": "lhs >> rhs",
    "bitwise_and": "lhs & rhs",
    "bitwise_or": "lhs | rhs",
    "bitwise_xor": "lhs ^ rhs",
    "negative": "-x",
    "logical_not": "not x",
    "bitwise_not": "~x",
    "rsqrt": "1 / sqrt(x)",
    "sigmoid": "1 / (1 + exp(-x))",
}


def describe(name: str) -> str:
    formula = _FORMULAS.get(name, f"{name}(x)")
    where = "each pair of elements, broadcast as in NumPy" if "rhs" in formula else "each element `x`"
    return f"`{formula}`, for {where}."
