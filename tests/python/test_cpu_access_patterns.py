"""Reversed, interleaved, joined and padded accesses, and reductions of thin matrices, as vectors on the CPU."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright.language as T
from fences import fenced
from tilewright import te, topi

TYPES = ["int8", "float16", "float32", "float64"]


def numbers(shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-100, 100, shape).astype(dtype)


def check(kernel, inputs, expected):
    """Runs with every array against a fence, at each of its ends in turn."""
    for at_end in (False, True):
        arrays = [fenced(x.size, x.dtype, at_end).reshape(x.shape) for x in (*inputs, expected)]
        for array, x in zip(arrays, (*inputs, 77), strict=True):
            array[...] = x
        kernel(*arrays)
        assert_array_equal(arrays[-1], expected)


def automatic(build, operator, shapes, dtype="float32"):
    inputs = [te.placeholder(shape, dtype) for shape in shapes]
    return build(te.create_prim_func([*inputs, operator(*inputs)]))


def moves_whole_vectors(kernel):
    source = kernel.get_kernel_source()
    return "one element at a time" not in kernel.explain() and "gather" not in source and "scatter" not in source


@pytest.mark.parametrize("dtype", ["bool", *TYPES])
@pytest.mark.parametrize("reverses_stores", [False, True])
def test_reversed_runs(build, dtype, reverses_stores):
    n = T.dynamic("n")

    @T.prim_func
    def flip(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 75)) as block:
            for i in T.Parallel(75):
                at = block * 75 + i
                if reverses_stores:
                    Y[n - 1 - at] = X[at]
                else:
                    Y[at] = X[n - 1 - at]

    kernel = build(flip)
    assert moves_whole_vectors(kernel)
    for size in (1, 37, 150, 211):
        x = np.maximum(numbers((size,)), 0).astype(dtype)
        check(kernel, [x], x[::-1])


@pytest.mark.parametrize(
    ("channels", "dtype"), [*zip(range(2, 10), TYPES * 2, strict=True), (3, "float32"), (3, "bool")]
)
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1)])
def test_few_channels_move_to_the_end_and_to_the_front(build, channels, dtype, order):
    shape = (2, channels, 3001) if order[0] == 0 else (2, 3001, channels)
    kernel = automatic(build, lambda x: topi.transpose(x, order), [shape], dtype)
    x = np.maximum(numbers(shape), 0).astype(dtype)
    check(kernel, [x], x.transpose(order))
    assert moves_whole_vectors(kernel) or channels != 3


@pytest.mark.parametrize("dtype", TYPES)
def test_members_stored_one_by_one_in_any_order(build, dtype):
    n = T.dynamic("n")

    @T.prim_func
    def weave(X: T.Tensor((3, n), dtype), Y: T.Tensor((n, 3), dtype)):
        with T.Kernel(T.ceildiv(n, 40)) as block:
            for i in T.Parallel(40):
                at = block * 40 + i
                if X[0, at] > 0:
                    Y[at, 2] = X[2, at]
                    Y[at, 0] = X[0, at]
                    Y[at, 1] = X[1, at]

    kernel = build(weave)
    assert moves_whole_vectors(kernel)
    for size in (1, 40, 107):
        x = numbers((3, size), dtype)
        check(kernel, [x], np.where(x[0] > 0, x, 77).T)


def test_a_member_that_is_read_back_or_stored_twice_keeps_its_turn(build):
    @T.prim_func
    def main(X: T.Tensor((4, 50), "float32"), Y: T.Tensor((2, 50, 2), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(50):
                Y[0, i, 0] = X[0, i] + X[1, i] + X[2, i]
                Y[0, i, 1] = Y[0, i, 0] + X[3, i]
            for i in T.Parallel(50):
                Y[1, i, 0] = X[0, i]
                Y[1, i, 0] = X[1, i]
                Y[1, i, 1] = X[2, i] + X[3, i]

    x = numbers((4, 50))
    check(build(main), [x], np.array([[x[:3].sum(0), x.sum(0)], [x[1], x[2] + x[3]]]).transpose(0, 2, 1))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("widths", [(300, 301), (1, 250, 3, 64, 129), (5, 7)])
def test_joined_rows(build, widths, dtype):
    inputs = [numbers((3, width), dtype) for width in widths]
    for shapes in ([x.shape for x in inputs], [(3, te.var(f"n{i}")) for i in range(len(widths))]):
        check(automatic(build, lambda *x: topi.concatenate(x, 1), shapes, dtype), inputs, np.concatenate(inputs, 1))


@pytest.mark.parametrize("width", [13, 56, 401])
def test_padded_rows(build, width):
    shape = (te.var("n"), 5, width)
    kernel = automatic(build, lambda x: topi.nn.pad(x, [0, 1, 37], [0, 2, 3], 9), [shape])
    x = numbers((3, 5, width))
    check(kernel, [x], np.pad(x, [(0, 0), (1, 2), (37, 3)], constant_values=9))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["min", "max"])
def test_extremes_keep_nan_and_order_the_zeros(build, name, dtype):
    specials = [-np.inf, -2, -0.0, 0.0, 1, np.inf, np.nan, -np.nan]
    pairs = np.array(list(itertools.product(specials, repeat=2)))
    pick = {"min": min, "max": max}[name]
    expected = [np.nan if np.isnan(pair).any() else pick(pair, key=lambda v: (v, not np.signbit(v))) for pair in pairs]
    for width in (2, 40, 9001):
        x = np.repeat(pairs[:, :1], width, 1).astype(dtype)
        x[:, -1] = pairs[:, 1]
        y = np.empty(len(pairs), dtype)
        automatic(build, lambda x: getattr(topi, name)(x, 1), [x.shape], dtype)(x, y)
        assert_array_equal(y.astype("float64"), expected)
        assert_array_equal(np.signbit(y)[y == 0], np.signbit(expected)[y == 0])


@pytest.mark.parametrize(
    ("width", "dtype"), [(2, "float32"), (3, "int32"), (9, "float64"), (12, "float32"), (13, "int8")]
)
@pytest.mark.parametrize("name", ["sum", "max"])
def test_reductions_of_thin_matrices(build, name, width, dtype):
    def reduce(axis, shape):
        return automatic(build, lambda x: getattr(topi, name)(x, axis), [shape], dtype)

    for axis in (1, 2):
        symbolic = reduce(axis, (2, te.var("n"), width))
        for height in (1, 70, 20011):
            x = numbers((2, height, width), dtype) - 100
            for kernel in (symbolic, reduce(axis, x.shape)):
                check(kernel, [x], getattr(x, name)(axis).astype(dtype))


def test_the_first_of_equal_maxima_wins_down_few_columns(build):
    x, y = numbers((30011, 5)), np.empty(5, "int32")
    automatic(build, lambda x: topi.argmax(x, 0), [x.shape])(x, y)
    assert_array_equal(y, x.argmax(0))


def test_rows_whose_length_comes_with_the_call(build):
    shape = (te.var("m"), te.var("n"))
    softmax, total = automatic(build, topi.nn.softmax, [shape]), automatic(build, lambda x: topi.sum(x, 1), [shape])
    for height, width in itertools.product((1, 33, 70), (0, 1, 15, 16, 17, 40, 64, 65, 100, 128, 129, 256, 257, 700)):
        x = numbers((height, width))
        check(total, [x], x.sum(1))
        y, e = np.empty_like(x), np.exp(x / 32)
        softmax(x / 32, y)
        assert_allclose(y, e / e.sum(1, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize(("side", "stride", "dtype"), [(9, 1, "float32"), (29, 1, "float64"), (37, 2, "float32")])
def test_patches_gathered_in_short_runs(build, side, stride, dtype):
    x, w = numbers((2, 6, side, side), dtype), numbers((16, 3, 3, 3), dtype)
    kernel = automatic(build, lambda x, w: topi.nn.conv2d(x, w, stride, 1, groups=2), [x.shape, w.shape], dtype)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]).reshape(2, 2, 3, side + 2, side + 2)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (3, 4))[:, :, :, ::stride, ::stride]
    expected = np.einsum("ngchwrs,gfcrs->ngfhw", patches, w.reshape(2, 8, 3, 3, 3))
    check(kernel, [x, w], expected.reshape(2, 16, *expected.shape[3:]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float32", "float64"])
@pytest.mark.parametrize("name", ["sum", "min", "max"])
def test_long_rows_that_end_inside_a_piece(build, name, dtype):
    x = numbers((3, 2, 9001), dtype) // 2
    x[-1, :, -1] = 0 if name == "min" and dtype == "uint8" else -120 if name == "min" else 127
    for axis, shape in [(2, x.shape), (2, (te.var("m"), 2, te.var("n"))), ((0, 2), x.shape)]:
        kernel = automatic(build, lambda x, axis=axis: getattr(topi, name)(x, axis), [shape], dtype)
        check(kernel, [x], getattr(x, name)(axis).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "shape", "padding", "dilation"),
    [("float64", (1, 4, 14, 14), (4, 4), (4, 4)), ("float32", (2, 2, 2, 18), (2, 8), (1, 4))],
)
def test_padding_of_whole_vectors_is_not_read(build, dtype, shape, padding, dilation):
    x, w = numbers(shape, dtype), numbers((shape[1], 1, 3, 3), dtype)
    X, W = (te.placeholder(array.shape, dtype) for array in (x, w))
    kernel = build(te.create_prim_func([X, W, topi.nn.conv2d(X, W, 1, padding, dilation, groups=shape[1])]))
    padded = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, [2 * step + 1 for step in dilation], (2, 3))
    check(kernel, [x, w], np.einsum("nchwrs,crs->nchw", windows[..., :: dilation[0], :: dilation[1]], w[:, 0]))
