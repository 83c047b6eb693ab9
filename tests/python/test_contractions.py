"""Sums of products with no schedule become tile products, and agree with NumPy."""

import itertools

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import te, topi


def whole_numbers(*shape, dtype="float16"):
    """Small enough that every sum is exact."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def compiled(run, *tensors):
    return run.compile(te.create_prim_func(list(tensors)), [len(tensors) - 1])


def assert_multiplies_tiles(run, kernel, tma_loads=None):
    notes = kernel.explain()
    if run.target == {"kind": "sim"}:
        assert "wgmma" in notes, notes
        assert tma_loads is None or notes.count("loaded by TMA") == tma_loads, notes
    elif run.kind == "cpu":
        assert "micro-kernel" in notes, notes


def einsum(formula, sizes, dtype="float16", sums="float32"):
    *operands, result = formula.replace("->", ",").split(",")
    a, b = (te.placeholder([sizes[letter] for letter in letters], dtype) for letters in operands)
    summed = {letter: te.reduce_axis((0, sizes[letter])) for letter in operands[0] if letter not in result}

    def element(*indices):
        at = summed | dict(zip(result, indices, strict=True))
        x, y = (t[tuple(at[letter] for letter in own)].astype(sums) for t, own in zip((a, b), operands, strict=True))
        return te.sum(x * y, axis=list(summed.values()))

    return a, b, te.compute([sizes[letter] for letter in result], element)


SIZES = {"b": 2, "h": 3, "i": 72, "j": 40, "k": 88}


@pytest.mark.parametrize("formula", ["ik,kj->ij", "ki,jk->ji", "bik,jk->bij", "bihk,bjhk->bhij"])
def test_products_are_found_from_their_indices(run, formula):
    inputs = [whole_numbers(*map(SIZES.get, letters)) for letters in formula.split("->")[0].split(",")]
    kernel = compiled(run, *einsum(formula, SIZES))
    np.testing.assert_array_equal(run.call(kernel, *inputs), np.einsum(formula, *inputs, dtype=np.float32))
    assert_multiplies_tiles(run, kernel, tma_loads=2)


def test_sizes_may_come_with_the_call(run):
    kernel = compiled(run, *einsum("bik,kj->bij", {letter: te.var(letter) for letter in "bijk"}))
    for b, i, j, k in [(2, 9, 16, 72), (1, 130, 7, 5)]:
        x, w = whole_numbers(b, i, k), whole_numbers(k, j)
        np.testing.assert_array_equal(run.call(kernel, x, w), x.astype(np.float32) @ w)
    assert_multiplies_tiles(run, kernel)


@pytest.mark.parametrize(("columns", "terms"), [(197, 64), (36, 200), (3, 16)])
def test_rows_of_results_may_start_between_vectors(run, columns, terms):
    x, w = whole_numbers(2, 70, terms), whole_numbers(2, columns, terms)
    kernel = compiled(run, *einsum("bik,bjk->bij", {"b": 2, "i": 70, "j": columns, "k": terms}, sums="float16"))
    np.testing.assert_array_equal(run.call(kernel, x, w), x @ w.transpose(0, 2, 1))
    assert_multiplies_tiles(run, kernel)


def test_int8_is_summed_in_int32(run):
    x, w = np.random.default_rng(0).integers(-128, 128, (2, 40, 96), np.int8)
    kernel = compiled(run, *einsum("ik,jk->ij", {"i": 40, "j": 40, "k": 96}, "int8", "int32"))
    np.testing.assert_array_equal(run.call(kernel, x, w), x.astype(np.int32) @ w.T)
    assert_multiplies_tiles(run, kernel, tma_loads=2)


def test_a_long_float16_sum_is_kept_in_float32_and_split(run):
    a, b, sums = einsum("ik,jk->ij", {"i": 9, "j": 24, "k": 8192}, sums="float16")
    bias = te.placeholder((24,), "float16")
    kernel = compiled(run, a, b, bias, te.compute((9, 24), lambda i, j: te.max(sums[i, j] + bias[j], 0)))
    x, w, shift = np.ones((9, 8192), np.float16), np.ones((24, 8192), np.float16), whole_numbers(24) * 4096
    np.testing.assert_array_equal(run.call(kernel, x, w, shift), np.tile(np.maximum(8192 + shift, 0), (9, 1)))
    assert run.target != {"kind": "sim"} or "contraction_1" in kernel.get_kernel_source()


@pytest.mark.parametrize("where", [False, True])
def test_terms_outside_the_sum_count_for_nothing(run, where):
    a, b = te.placeholder((24, 64), "float16"), te.placeholder((64, 16), "float16")
    k = te.reduce_axis((0, 64 if where else 41))
    c = te.compute((20, 16), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k, where=k < 41 if where else None))
    x, w = whole_numbers(24, 64), whole_numbers(64, 16)
    x[:, 41:], x[20:], w[41:] = np.nan, np.nan, np.inf
    kernel = compiled(run, a, b, c)
    np.testing.assert_array_equal(run.call(kernel, x, w), x[:20, :41] @ w[:41])
    assert_multiplies_tiles(run, kernel)


def test_a_producer_that_is_not_zero_at_zero_adds_nothing_past_the_end(run):
    a, b = te.placeholder((20, 41), "float16"), te.placeholder((41, 16), "float16")
    left, right = (te.compute(t.shape, lambda i, j, t=t: t[i, j] + 1) for t in (a, b))
    k = te.reduce_axis((0, 41))
    kernel = compiled(run, a, b, te.compute((20, 16), lambda i, j: te.sum(left[i, k] * right[k, j], axis=k)))
    x, w = whole_numbers(20, 41), whole_numbers(41, 16)
    np.testing.assert_array_equal(run.call(kernel, x, w), (x + 1) @ (w + 1))
    assert_multiplies_tiles(run, kernel)


def convolution(
    layout, channels, filters, size, stride=1, pad=0, dilation=1, groups=1, shape=(2, 9, 7), dtype="float16"
):
    """Gives the tensors, the inputs and the result. Infinities and a NaN lie beside the padding."""
    (batch, height, width), depth = shape, channels // groups
    rows, columns = ((side + 2 * pad - dilation * (size - 1) - 1) // stride + 1 for side in (height, width))
    image_order, weight_order = ((0, 1, 2, 3), (0, 1, 2, 3)) if layout == "NHWC" else ((0, 3, 1, 2), (3, 2, 0, 1))

    def arranged(order, *items):
        return tuple(items[d] for d in order)

    def in_layout(shape, element):
        return te.compute(arranged(image_order, *shape), lambda *at: element(*arranged(np.argsort(image_order), *at)))

    image = te.placeholder(arranged(image_order, batch, height, width, channels), dtype)
    weights = te.placeholder(arranged(weight_order, size, size, depth, filters), dtype)
    padded = in_layout(
        (batch, height + 2 * pad, width + 2 * pad, channels),
        lambda n, h, w, c: te.if_then_else(
            (h >= pad) & (h < height + pad) & (w >= pad) & (w < width + pad),
            image[arranged(image_order, n, h - pad, w - pad, c)],
            0,
        ),
    )
    c, r, s = (te.reduce_axis((0, extent)) for extent in (depth, size, size))

    def element(n, h, w, f):
        at = n, h * stride + r * dilation, w * stride + s * dilation, f // (filters // groups) * depth + c
        return te.sum(padded[arranged(image_order, *at)] * weights[arranged(weight_order, r, s, c, f)], axis=[c, r, s])

    x, w = whole_numbers(batch, height, width, channels), whole_numbers(size, size, depth, filters)
    x[0, -1, -1, 0], x[-1, 0, 0, -1], w[0, 0, 0, 1] = np.inf, np.nan, -np.inf
    frame = np.pad(x.astype(np.float32), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    exact = np.zeros((batch, rows, columns, groups, filters // groups), np.float32)
    for i, j in itertools.product(range(size), repeat=2):
        window = frame[:, i * dilation :: stride, j * dilation :: stride][:, :rows, :columns]
        with np.errstate(invalid="ignore"):
            grouped = window.reshape(batch, rows, columns, groups, depth), w[i, j].reshape(depth, groups, -1)
            exact += np.einsum("nhwgc,cgf->nhwgf", *grouped)
    inputs = x.transpose(image_order).astype(dtype, "C"), w.transpose(weight_order).astype(dtype, "C")
    result = in_layout((batch, rows, columns, filters), element)
    return (image, weights, result), inputs, exact.reshape(batch, rows, columns, filters).transpose(image_order)


@pytest.mark.parametrize(
    ("arguments", "tma_loads"),
    [
        (("NHWC", 128, 24, 1), 2),
        (("NHWC", 32, 24, 3, 1, 1), 2),
        (("NHWC", 40, 24, 3, 1, 2, 2, 1, (5, 3, 6)), 2),
        (("NHWC", 32, 16, 3, 2, 1, 1, 1, (3, 10, 6)), 2),
        (("NHWC", 40, 16, 3, 3, 2, 1, 1, (1, 9, 12)), 2),
        (("NHWC", 64, 32, 3, 1, 1, 1, 2), 2),
        (("NHWC", 256, 8, 3, 1, 1, 1, 1, (1, 5, 7)), 2),
        (("NHWC", 32, 16, 3, 2, 1), 2),
        (("NHWC", 40, 16, 3, 2, 1, 1, 1, (2, 8, 6)), 2),
        (("NHWC", 3, 16, 5, 2, 2), 2),
        (("NHWC", 16, 32, 3, 1, 2, 2, 2), 1),
        (("NCHW", 16, 20, 3, 2, 1, 1, 2), 2),
        (("NCHW", 96, 72, 3, 1, 1, 1, 3), 2),
        (("NCHW", 80, 16, 3, 2, 2, 2, 2, (1, 11, 12)), 2),
        (("NCHW", 40, 20, 3, 1, 1), 2),
        (("NCHW", 3, 24, 5, 2, 2), 2),
        (("NCHW", 136, 24, 1), None),
        (("NCHW", 16, 24, 3, 1, 1, 1, 1, (2, 16, 16)), 2),
    ],
    ids=str,
)
def test_convolutions(run, arguments, tma_loads):
    tensors, inputs, exact = convolution(*arguments)
    kernel = compiled(run, *tensors)
    np.testing.assert_array_equal(run.call(kernel, *inputs), exact)
    assert_multiplies_tiles(run, kernel, tma_loads)


def test_an_nchw_convolution_reads_a_copy_with_channels_last(run):
    """It has too many pixels for blocks to share sums."""
    tensors, inputs, exact = convolution("NCHW", 40, 24, 3, 1, 1, shape=(7, 23, 19))
    kernel = compiled(run, *tensors)
    np.testing.assert_array_equal(run.call(kernel, *inputs), exact)
    assert run.target != {"kind": "sim"} or "first copied to rows of 40 terms" in kernel.explain()


@pytest.mark.parametrize(
    "arguments",
    [
        (12, 12, 3, 1, 1, 1, 3, (3, 9, 11)),
        (16, 20, 3, 2, 1, 1, 2, (2, 16, 24)),
        (32, 34, 3, 1, 2, 2, 2, (1, 9, 8)),
        (3, 16, 3, 2, 1, 1, 1, (2, 15, 13)),
        (16, 10, 3, 1, 1, 1, 2, (2, 9, 11), "float32"),
    ],
    ids=str,
)
def test_patches_for_few_filters_are_not_stored(run, arguments):
    tensors, inputs, exact = convolution("NCHW", *arguments)
    kernel = compiled(run, *tensors)
    np.testing.assert_array_equal(run.call(kernel, *inputs), exact)
    assert_multiplies_tiles(run, kernel)
    assert run.kind == "cpu" or "scratch" not in kernel.prim_func.for_target(kernel.target).script()


def test_wide_groups_read_a_copy_with_channels_last():
    func = te.create_prim_func(convolution("NCHW", 64, 32, 3, 1, 1, 1, 2)[0])
    assert "_channels_last: float16[2, 9, 7, 64]" in func.for_target(tw.resolve_target("sim")).script()


def test_a_single_tile_across_is_resized():
    kernel = tw.compile(te.create_prim_func(einsum("ik,kj->ij", {"i": 50000, "j": 192, "k": 1024})), [2], target="sim")
    assert "m64n192" in kernel.explain()


def test_a_depthwise_convolution_is_no_product(run):
    tensors, inputs, exact = convolution("NHWC", 8, 8, 3, 1, 1, 1, 8)
    kernel = compiled(run, *tensors)
    np.testing.assert_array_equal(run.call(kernel, *inputs), exact)
    assert "wgmma" not in kernel.explain()
    assert "micro-kernel" not in kernel.explain()


def test_the_tiles_of_a_convolution_are_stored_by_tma(run):
    tensors, inputs, exact = convolution("NHWC", 32, 32, 3, 1, 1, shape=(3, 6, 5))
    kernel = compiled(run, *tensors)
    np.testing.assert_array_equal(run.call(kernel, *inputs), exact)
    assert run.target != {"kind": "sim"} or "is stored by TMA" in kernel.explain()


def test_a_small_window_is_loaded_in_vectors():
    image = te.placeholder((1, 224, 224, 64), "float16")
    pooled = topi.nn.pool2d(image, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max", layout="NHWC")
    lowered = tw.lower(te.create_prim_func([image, pooled]), target="cuda -arch=sm_90a")
    assert lowered.kernel_source.count("tw_load128(placeholder") == 9


@pytest.mark.parametrize(("height", "width", "step"), [(8, 8, 1), (16, 12, 1), (8, 8, 2)])
def test_a_loop_that_reads_a_box_is_a_copy(run, height, width, step):
    rows = height * width

    @T.prim_func
    def main(
        X: T.Tensor((19, 21, 32), "float16"), W: T.Tensor((2, 32, 32), "float16"), Y: T.Tensor((19, 21, 32), "float32")
    ):
        with T.Kernel(T.ceildiv(21, width), T.ceildiv(19, height), threads=128) as (bx, by):
            a, b = T.alloc_shared((rows, 32), "float16"), T.alloc_shared((32, 32), "float16")
            sums = T.alloc_fragment((rows, 32), "float32")
            T.clear(sums)
            for tap in T.Pipelined(2, num_stages=2):
                for i, j in T.Parallel(rows, 32):
                    a[i, j] = X[by * height + i // width - tap, (bx * width + i % width) * step, j]
                T.copy(W[tap, :, :], b)
                T.gemm(a, b, sums)
            for i, j in T.Parallel(rows, 32):
                Y[by * height + i // width, bx * width + i % width, j] = sums[i, j]

    x, w = whole_numbers(19, 21, 32), whole_numbers(2, 32, 32)
    frame = np.pad(x.astype(np.float32), [(1, 0), (0, 21 * (step - 1)), (0, 0)])[:, ::step]
    kernel = run.compile(main, [2])
    np.testing.assert_array_equal(run.call(kernel, x, w), frame[1:] @ w[0] + frame[:-1] @ w[1])
    assert_multiplies_tiles(run, kernel, tma_loads=2)
