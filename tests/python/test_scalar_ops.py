"""Each scalar operation on each type, at all pairs of its edge values."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import tilewright.language as T
from elementwise import FLOATS, INTEGERS, apply_all, assert_identical, every_value, rounded, wrapped

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def integer_edges(dtype):
    width = T.dtype(dtype).bits
    top = 1 << (width - 1)
    return wrapped([0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, 2 * width, top - 1, top, top + 1, top // 3], dtype)


def float_edges(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [limits.smallest_subnormal, limits.smallest_normal, limits.max, limits.eps, 1 + float(limits.eps)]
    values = np.array([*map(float, sizes), 0, 0.3, 0.5, 1, 1.5, 2.5, 3, 10, 87.5, np.inf, np.nan])
    return rounded(np.concatenate([values, -values]), dtype)


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def check_integers(run, dtype, cases, *operands):
    """`cases` maps a name to the function in a kernel and on Python integers, or to one that serves as both."""
    pairs = [case if isinstance(case, tuple) else (case, case) for case in cases.values()]
    results = apply_all(run, [function for function, _ in pairs], *operands)
    points = [[int(value) for value in point] for point in zip(*operands, strict=True)]
    for name, (_, reference), actual in zip(cases, pairs, results, strict=True):
        numbers = list(itertools.starmap(reference, points))
        expected = np.array(numbers) if isinstance(numbers[0], bool) else wrapped(numbers, dtype)
        assert_identical(actual, expected, name, *operands)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations(run, dtype):
    width = T.dtype(dtype).bits
    plain = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, *COMPARISONS]
    cases = {function.__name__: function for function in plain} | {
        "neg": lambda a, _: -a,
        "abs": lambda a, _: abs(a),
        "invert": lambda a, _: ~a,
        "min": (T.min, min),
        "max": (T.max, max),
        "<<": (operator.lshift, lambda a, b: a << b if 0 <= b < width else 0),
        ">>": (operator.rshift, lambda a, b: a >> (b if 0 <= b < width else width)),
        "popcount": (lambda a, _: T.popcount(a), lambda a, _: (a % 2**width).bit_count()),
        "clz": (lambda a, _: T.clz(a), lambda a, _: width - (a % 2**width).bit_length()),
        # A compiler that takes overflow to be impossible answers True.
        "wraps": (lambda a, _: a < a + T.cast(1, dtype), lambda a, _: a != int(ml_dtypes.iinfo(dtype).max)),
    }
    check_integers(run, dtype, cases, *all_pairs(integer_edges(dtype)))


DIVISIONS = {
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "truncdiv": (T.truncdiv, toward_zero),
    "truncmod": (T.truncmod, lambda a, b: a - toward_zero(a, b) * b),
}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division(run, dtype):
    def by_constant(function, reference, divisor):
        return lambda a, _: function(a, T.cast(divisor, dtype)), lambda a, _: reference(a, divisor)

    divisors = [2, 3, 4] if dtype.startswith("u") else [2, 3, 4, -1, -2, -3]
    constants = {f"{name} {by}": by_constant(*case, by) for name, case in DIVISIONS.items() for by in divisors}
    a, b = all_pairs(integer_edges(dtype))
    valid = b.astype(bool)
    check_integers(run, dtype, DIVISIONS | constants, a[valid], b[valid])


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
def test_division_by_zero_disturbs_nothing_else(run, dtype):
    a, b = all_pairs(integer_edges(dtype))
    *_, is_zero = apply_all(run, [*(function for function, _ in DIVISIONS.values()), lambda _, b: b == 0], a, b)
    assert_identical(is_zero, b == 0, "b == 0", b)


def test_boolean_operations(run):
    a, b = all_pairs(every_value("bool"))
    cases = [
        *((function, function(a, b)) for function in [operator.and_, operator.or_, operator.xor, *COMPARISONS]),
        (T.And, a & b),
        (T.Or, a | b),
        (lambda a, _: T.Not(a), ~a),
        (lambda a, b: T.if_then_else(a, b, ~b), a == b),
    ]
    for (function, expected), actual in zip(cases, apply_all(run, [case[0] for case in cases], a, b), strict=True):
        assert_identical(actual, expected, str(function), a, b)


def smaller(a, b):
    """Skips NaN, and puts -0 below +0."""
    return np.where(np.isnan(a) | (b < a) | ((a == b) & np.signbit(b)), b, a)


def of_first(function):
    return lambda a, _: function(a)


EXACT = {
    **{function.__name__: (function, function) for function in COMPARISONS},
    **{name: (getattr(operator, name),) * 2 for name in ["add", "sub", "mul", "truediv"]},
    **{
        name: (of_first(getattr(T, name)), of_first(getattr(np, name)))
        for name in ["abs", "sqrt", "floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite"]
    },
    "neg": (of_first(operator.neg),) * 2,
    "min": (T.min, smaller),
    "max": (T.max, lambda a, b: -smaller(-a, -b)),
    "fmod": (T.fmod, np.fmod),
    # The sign of a NaN does not survive a conversion.
    "copysign": (
        lambda a, b: T.copysign(a, T.if_then_else(T.isnan(b), a, b)),
        lambda a, b: np.copysign(a, np.where(np.isnan(b), a, b)),
    ),
}


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(run, dtype):
    a, b = all_pairs(float_edges(dtype))
    wide = "float64" if dtype == "float64" else "float32"
    results = apply_all(run, [function for function, _ in EXACT.values()], a, b)
    for (name, (_, reference)), actual in zip(EXACT.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = reference(a.astype(wide), b.astype(wide))
        assert_identical(actual, expected if expected.dtype == bool else rounded(expected, dtype), name, a, b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_fma_does_not_round_the_product(run, dtype):
    step = float(ml_dtypes.finfo(dtype).eps) * 4
    operands = [np.array([value], dtype) for value in (1 + step, 1 - step, -1)]
    [actual] = apply_all(run, [T.fma], *operands)
    assert_identical(actual, np.array([-step * step], dtype), "fma", *operands)


SAME_NAMES = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
LIBRARY = {
    **{name: (of_first(getattr(T, name)), of_first(getattr(np, name))) for name in SAME_NAMES.split()},
    "exp10": (of_first(T.exp10), lambda a, _: 10**a),
    "rsqrt": (of_first(T.rsqrt), lambda a, _: 1 / np.sqrt(a)),
    "erf": (of_first(T.erf), of_first(np.vectorize(math.erf))),
    "pow": (T.pow, np.power),
    "atan2": (T.atan2, np.atan2),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_library_functions(run, dtype):
    a, b = all_pairs(float_edges(dtype))
    limits = ml_dtypes.finfo(dtype)
    # CUDA's library promises 4 units in the last place at worst. Narrow floats round its result once.
    units = 4 if T.dtype(dtype).bits >= 32 else 1
    results = apply_all(run, [function for function, _ in LIBRARY.values()], a, b)
    for (name, (_, reference)), actual in zip(LIBRARY.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = rounded(reference(a.astype(np.float64), b.astype(np.float64)), dtype)
            np.testing.assert_allclose(
                actual.astype(np.float64),
                expected.astype(np.float64),
                rtol=units * float(limits.eps),
                atol=units * float(limits.smallest_subnormal),
                err_msg=name,
            )
