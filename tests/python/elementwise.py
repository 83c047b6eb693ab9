"""Applies many scalar functions in one kernel. Values travel as their bits, so every type takes the same road."""

import ml_dtypes
import numpy as np

import tilewright.language as T

INTEGERS = [f"{sign}int{width}" for width in (4, 8, 16, 32, 64) for sign in ("", "u")]
SATURATING = ["float4_e2m1fn", "float8_e4m3fn", "float8_e5m2"]
FLOATS = [*SATURATING, "float16", "bfloat16", "float32", "float64"]
BLOCK = 512


def to_bits(values):
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def from_bits(bits, dtype):
    return bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def every_value(dtype):
    return from_bits(np.arange(2 if dtype == "bool" else 1 << T.dtype(dtype).bits), dtype)


def rounded(values, dtype):
    """Floats in `dtype`. Types of 8 bits or fewer saturate, and NaN is the largest float4."""
    if dtype in SATURATING:
        largest = float(ml_dtypes.finfo(dtype).max)
        values = np.clip(values, -largest, largest)
        if dtype == "float4_e2m1fn":
            values = np.where(np.isnan(values), largest, values)
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def wrapped(numbers, dtype):
    """Python integers in `dtype`."""
    mask = (1 << T.dtype(dtype).bits) - 1
    return from_bits(np.array([number & mask for number in numbers], np.uint64), dtype)


def apply_all(run, functions, *operands, **options):
    """The result of each function on the operands, which are arrays of one type and length."""
    dtype, count, arity, rows = operands[0].dtype.name, len(operands[0]), len(operands), len(functions)
    result_types = []

    def decode(bits):
        return bits != 0 if dtype == "bool" else T.reinterpret(T.cast(bits, f"uint{T.dtype(dtype).bits}"), dtype)

    def encode(value):
        result_types.append(str(value.dtype))
        return value if value.dtype == "bool" else T.reinterpret(value, f"uint{value.dtype.bits}")

    def compute(X, Y, i):
        values = [decode(X[operand, i]) for operand in range(arity)]
        for row, function in enumerate(functions):
            Y[row, i] = T.cast(encode(function(*values)), "uint64")

    @T.prim_func
    def main(X: T.Tensor((arity, count), "uint64"), Y: T.Tensor((rows, count), "uint64")):
        with T.Kernel(T.ceildiv(count, BLOCK)) as block:
            for i in T.Parallel(BLOCK):
                compute(X, Y, block * BLOCK + i)

    results = run(main, [1], np.stack([to_bits(operand) for operand in operands]), **options)
    return [from_bits(bits, result_type) for bits, result_type in zip(results, result_types, strict=True)]


def assert_identical(actual, expected, what, *operands):
    """Bit for bit, except that all NaNs are alike."""
    assert actual.dtype == expected.dtype, what
    wrong = to_bits(actual) != to_bits(expected)
    if actual.dtype.name in FLOATS:
        with np.errstate(invalid="ignore"):
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
    examples = [([operand[i] for operand in operands], actual[i], expected[i]) for i in np.flatnonzero(wrong)[:4]]
    assert not examples, f"{what}: {wrong.sum()} wrong; (operands, actual, expected): {examples}"
