"""Types, promotion and scalar functions."""

import copy
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
import tilewright.language as T


def elementwise(run, function, out, *inputs):
    """`function` of the elements of one or two arrays."""
    x, y = inputs[0], inputs[-1]

    @T.prim_func
    def mapped(X: T.Tensor(x.shape, x.dtype), Y: T.Tensor(y.shape, y.dtype), Out: T.Tensor(x.shape, out)):
        with T.Kernel(1):
            for i in T.Parallel(len(x)):
                Out[i] = function(*(X[i], Y[i])[: len(inputs)])

    return run(mapped, [2], x, y)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("int8", "int8", "int8"),
        ("int8", "uint8", "uint8"),
        ("uint8", "int16", "int16"),
        ("int32", "uint32", "uint32"),
        ("uint32", "int64", "int64"),
        ("bool", "int8", "int8"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float16"),
        ("bfloat16", "float8_e5m2", "bfloat16"),
        ("float16", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("tfloat32", "tfloat32", "float32"),
        ("float16", 0.5, "float32"),
        ("float16", 2, "float16"),
        ("uint8", 15, "int32"),
        ("int32", 2**31, "int64"),
        ("int8", np.int64(3), "int32"),
        ("bfloat16", np.float16(2), "float16"),
    ],
)
def test_promotion(a, b, result):
    size = T.dynamic("n")
    left, right = (size.astype(x) if isinstance(x, str) else x for x in (a, b))
    assert (left * right).dtype == (right * left).dtype == result


@pytest.mark.parametrize("name", ["float", "int", "half", "float8_e4m3", "float4_e2m1fn_x2"])
def test_a_dtype_equals_each_spelling_of_its_name(name):
    kind = T.dtype(name)
    assert (kind == name, name == kind, kind != name, kind in [name]) == (True, True, False, True)
    assert (T.int8 == name, T.int8 != name) == (False, True)


def test_dtypes_are_their_names():
    assert T.float == T.float32 == "float32" == T.dtype(float) == T.dtype(np.float32) == T.dtype(np.dtype("f4"))
    assert (T.int, T.uint, T.dtype(int), T.dtype(bool)) == ("int32", "uint32", "int32", "bool")
    assert (
        T.dtype(ml_dtypes.bfloat16) is T.bfloat16 is copy.deepcopy(T.bfloat16) is pickle.loads(pickle.dumps(T.bfloat16))
    )
    assert (T.float16.bits, T.float16.bytes, T.int4.bits) == (16, 2, 4)
    assert getattr(np, T.int8) is np.int8
    assert (T.fp8.determine_fp8_type(), T.fp8.determine_fp8_type("e5m2")) == ("float8_e4m3fn", "float8_e5m2")


def test_integer_helpers_give_python_numbers_outside_a_kernel():
    results = (
        T.ceildiv(7, 2),
        T.ceildiv(-7, 2),
        T.floordiv(-7, 2),
        T.floormod(-7, 2),
        T.min(3, 2),
        tw.cdiv(2**40 + 1, 2),
    )
    assert results == (4, -3, -4, 1, 2, 2**39 + 1)
    assert {type(result) for result in results} == {int}
    assert [tw.next_power_of_2(n) for n in (0, 1, 2, 3, 1024, 1025)] == [1, 1, 2, 4, 1024, 2048]


def test_limits_of_types():
    assert (T.max_value("int8").value, T.min_value("int64").value, T.max_value("uint64").value) == (
        127,
        -(2**63),
        2**64 - 1,
    )
    assert (T.max_value("float16").value, T.min_value("float8_e4m3fn").value) == (65504, -448)
    assert T.infinity("float8_e5m2").value == -T.float32("-inf").value == math.inf


POSITIVE = np.linspace(0.05, 0.95, 37, dtype=np.float32)


@pytest.mark.parametrize(
    "name", "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh".split()
)
def test_functions_that_numpy_has(run, name):
    assert_allclose(
        elementwise(run, getattr(T, name), "float32", POSITIVE), getattr(np, name)(POSITIVE.astype("f8")), 1e-6
    )


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (T.rsqrt, lambda x: x**-0.5),
        (T.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (T.exp10, lambda x: 10**x),
        (T.erf, np.vectorize(math.erf)),
        (lambda x: x**1.5 + 2**x, lambda x: x**1.5 + 2**x),
        (lambda x: T.clamp(x, 0.25, 0.5), lambda x: x.clip(0.25, 0.5)),
        (lambda x: abs(0.5 - x) + T.abs(-x), lambda x: abs(0.5 - x) + x),
    ],
)
def test_other_functions(run, ours, exact):
    assert_allclose(elementwise(run, ours, "float32", POSITIVE), exact(POSITIVE.astype("f8")), 1e-6)


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round"])
def test_rounding(run, name):
    x = np.arange(-12, 13, dtype=np.float32) / 4
    assert_array_equal(elementwise(run, getattr(T, name), "float32", x), getattr(np, name)(x))


NUMBERS = np.array([7, -7, 7, -7, 0, 6, 100, -1], np.int32), np.array([2, 2, -2, -2, 3, 3, 7, 5], np.int32)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a // b,
        lambda a, b: a % b,
        T.ceildiv,
        lambda a, b: T.ceildiv(a, 4),
        lambda a, b: (a >> 1) ^ (~b & 12) | (1 << abs(b)),
        lambda a, b: (a > b) * 1 + (a >= 6) * 2 + (3 != b) * 4 + (a == -7) * 8,
        lambda a, b: (a * 0.5) // b + (a * 0.5) % b * 64,
    ],
)
def test_operators_follow_python(run, function):
    want = [function(int(a), int(b)) for a, b in zip(*NUMBERS, strict=True)]
    assert_array_equal(elementwise(run, function, "float32", *NUMBERS), want)


def test_narrow_integers_are_not_widened(run):
    x = np.array([200, 100, 255], np.uint8)
    assert_array_equal(elementwise(run, lambda a, b: a + b, "int32", x, x), [144, 200, 254])
    assert_array_equal(elementwise(run, lambda a: a + 100, "int32", x), [300, 200, 355])


def test_a_literal_keeps_its_digits_beside_float64(run):
    x = np.arange(5, dtype=np.float64)
    assert_array_equal(elementwise(run, lambda a: a * 0.1, "float64", x), x * 0.1)


def test_stores_truncate_to_integers_and_saturate_to_float8(run):
    x = np.array([2.9, -2.9, 0.4, 1000, -1000], np.float32)
    assert_array_equal(elementwise(run, lambda a: a, "int32", x), [2, -2, 0, 1000, -1000])
    assert_array_equal(elementwise(run, lambda a: a, "float8_e4m3fn", x).astype("f4"), [3, -3, 0.40625, 448, -448])


def test_every_spelling_of_a_conversion(run):
    def spellings(a):
        return T.cast(a, "int32") + T.Cast(T.int32, a) + a.astype(np.int32) + T.int32(a)

    assert_array_equal(elementwise(run, spellings, "float32", np.array([1.75, -2.5], np.float32)), [4, -8])


def test_reinterpret_takes_either_order(run):
    def negate(a):
        return T.reinterpret("float16", T.reinterpret(a, T.uint16) ^ T.uint16(0x8000))

    x = np.array([1.5, -3, 0.125], np.float16)
    assert_array_equal(elementwise(run, negate, "float16", x), -x)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float4_e2m1fn"])
def test_four_bit_tensors_pack_the_low_half_first(run, dtype):
    @T.prim_func
    def widen_and_reverse(
        X: T.Tensor((16, 32), dtype), Wide: T.Tensor((16, 32), "float32"), Y: T.Tensor((16, 32), dtype)
    ):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 32), dtype)
            T.copy(X, tile)
            T.copy(tile, Wide)
            for i, j in T.Parallel(16, 32):
                Y[i, j] = tile[i, 31 - j]

    packed = np.arange(256, dtype=np.uint8).reshape(16, 16)
    reversed_ = np.zeros_like(packed)
    wide = run(widen_and_reverse, [1], packed, reversed_)
    assert_array_equal(wide, np.stack([packed & 15, packed >> 4], -1).reshape(16, 32).view(dtype).astype("f4"))
    assert_array_equal(reversed_, (packed << 4 | packed >> 4)[:, ::-1])


def test_scalar_parameters(run):
    @T.prim_func
    def affine(X: T.Tensor(8, "float32"), gain: T.float32, shift: int, enabled: T.bool, Y: T.Tensor[[8], T.float32]):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = X[i] * gain + shift if enabled else -1

    x = np.arange(8, dtype=np.float32)
    assert_array_equal(run(affine, [4], x, 0.5, -3, True), x * 0.5 - 3)
    assert_array_equal(run(affine, [4], x, 0.5, -3, False), np.full(8, -1))
