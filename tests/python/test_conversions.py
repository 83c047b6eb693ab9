"""Conversions between all types: of every 8-bit and 16-bit value, and of the wide values where rounding is decided."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tilewright.language as T
from elementwise import FLOATS, INTEGERS, apply_all, assert_identical, every_value, from_bits, rounded, to_bits, wrapped

TYPES = ["bool", *INTEGERS, *FLOATS]
NARROW_FLOATS = FLOATS[:-2]


def converted(values, dtype):
    """The right answer, for values that float32 holds exactly."""
    if values.dtype.name in INTEGERS and dtype in INTEGERS:
        return wrapped(values.astype(np.int64).tolist(), dtype)
    with np.errstate(invalid="ignore"):
        exact = values.astype(np.float32)
    if dtype == "bool":
        return exact != 0
    return rounded(exact, dtype) if dtype in FLOATS else truncated(exact, dtype)


def truncated(values, dtype):
    limits = ml_dtypes.iinfo(dtype)
    low, high = int(limits.min), int(limits.max)
    return wrapped([0 if math.isnan(x) else int(min(max(x, low), high)) for x in values.tolist()], dtype)


def casts(run, values, dtypes):
    results = apply_all(run, [partial(T.cast, dtype=dtype) for dtype in dtypes], values)
    return zip(dtypes, results, strict=True)


def gaps(dtype):
    """Neighbouring finite values of a narrow float type, of both signs, and the points halfway between them."""
    with np.errstate(invalid="ignore"):
        values = every_value(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    return values[:-1], (values[:-1] + values[1:]) / 2, values[1:]


def deciding_floats(dtype):
    middle = gaps(dtype)[1].astype(np.float32)
    extremes = np.array([0, 1e-45, 6.5, 464, 465, 61440, 65519, 65520, 3.4e38, np.inf, np.nan], np.float32)
    return np.concatenate([np.nextafter(middle, -np.inf), middle, np.nextafter(middle, np.inf), extremes, -extremes])


@pytest.mark.parametrize("source", [dtype for dtype in TYPES if T.dtype(dtype).bits <= 16])
def test_every_narrow_value_to_every_type(run, source):
    values = every_value(source)
    for dtype, actual in casts(run, values, TYPES):
        assert_identical(actual, values if dtype == source else converted(values, dtype), f"to {dtype}", values)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_float32_rounds_to_nearest_even(run, dtype):
    values = deciding_floats(dtype)
    [(_, actual)] = casts(run, values, [dtype])
    assert_identical(actual, rounded(values, dtype), f"to {dtype}", values)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_float64_rounds_once(run, dtype):
    low, middle, high = gaps(dtype)
    values = np.concatenate([np.nextafter(middle, -np.inf), np.nextafter(middle, np.inf)])
    [(_, actual)] = casts(run, values, [dtype])
    assert_identical(actual, np.copysign(np.concatenate([low, high]), values).astype(dtype), f"to {dtype}", values)


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_round_once(run, source):
    top = T.dtype(source).bits - 2
    sign = 1 if source.startswith("u") else -1
    for dtype, digits in [("bfloat16", 8), ("float32", 24)]:
        half = 1 << (top - digits)
        offsets = {half - 1: 0, half: 0, half + 1: 2 * half, 3 * half - 1: 2 * half, 3 * half: 4 * half}
        values = wrapped([sign * (2**top + offset) for offset in offsets], source)
        expected = np.array([float(sign * (2**top + offset)) for offset in offsets.values()]).astype(dtype)
        [(_, actual)] = casts(run, values, [dtype])
        assert_identical(actual, expected, f"to {dtype}", values)


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_wrap(run, source):
    values = wrapped([sign * 2**power + step for power in range(64) for sign in (1, -1) for step in (-1, 0)], source)
    for dtype, actual in casts(run, values, ["bool", *INTEGERS]):
        assert_identical(actual, values != 0 if dtype == "bool" else wrapped(values.tolist(), dtype), dtype, values)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_wide_floats_truncate_and_saturate(run, source):
    powers = (2.0 ** np.arange(-1, 66)).astype(source)
    values = np.concatenate([powers, np.nextafter(powers, 0), np.array([0, np.inf, np.nan], source)])
    values = np.concatenate([values, -values])
    for dtype, actual in casts(run, values, INTEGERS):
        assert_identical(actual, truncated(values, dtype), f"to {dtype}", values)


def packed(values):
    """As a tensor holds them."""
    if T.dtype(values.dtype.name).bits > 4:
        return values
    nibbles = to_bits(values).astype(np.uint8)
    return nibbles[::2] | nibbles[1::2] << 4


def unpacked(tensor, dtype):
    if T.dtype(dtype).bits > 4:
        return tensor
    return from_bits(np.stack([tensor & 15, tensor >> 4 & 15], axis=1).ravel(), dtype)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        *(("float32", dtype) for dtype in NARROW_FLOATS),
        *((source, "float16") for source in ["int4", "int8", "float4_e2m1fn", "float8_e4m3fn", "float8_e5m2"]),
        ("bfloat16", "float8_e4m3fn"),
        ("bfloat16", "float32"),
    ],
)
def test_copies_convert_in_vectors(run, source, dtype):
    values = deciding_floats(dtype) if source == "float32" else every_value(source)
    tile = 4096
    count = T.ceildiv(len(values), tile) * tile
    values = np.resize(values, count)

    @T.prim_func
    def main(X: T.Tensor((count,), source), Y: T.Tensor((count,), dtype)):
        with T.Kernel(count // tile) as block:
            held = T.alloc_fragment((tile,), dtype)
            T.copy(X[block * tile], held)
            T.copy(held, Y[block * tile])

    assert_identical(unpacked(run(main, [1], packed(values)), dtype), converted(values, dtype), "copy", values)
