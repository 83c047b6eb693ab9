"""The library's matrix products, against float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from harness import check, normal

import tilewright as tw
from tilewright import kernels
from tilewright.kernels._dispatch import machine_for
from tilewright.kernels._tiling import choose_tiling

HALF = 2**-10
BFLOAT = 2**-7


def wide(array):
    return array.astype(np.float64)


def silu(x):
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize(("M", "N", "K", "transpose_b"), [(1, 72, 136, True), (130, 77, 45, False)])
def test_matmul(run, M, N, K, transpose_b):
    a, b = normal(M, K), normal(K, N)
    stored = np.ascontiguousarray(b.T) if transpose_b else b
    result = run.call(kernels.matmul, a, stored, transpose_b=transpose_b, target=run.target)
    check("matmul", result, wide(a) @ wide(b), HALF)


@pytest.mark.parametrize(("M", "K"), [(70, 64), (3, 8200)], ids=["whole", "split"])
def test_matmul_epilogue(run, M, K):
    a, b, bias, residual = normal(M, K), normal(40, K), normal(40), normal(M, 40)

    def call(a, b, bias, residual):
        options = {"scale": K**-0.5, "bias": bias, "activation": "silu", "residual": residual}
        return kernels.matmul(a, b, transpose_b=True, target=run.target, **options)

    check("epilogue", run.call(call, a, b, bias, residual), silu(wide(a) @ wide(b).T * K**-0.5 + bias) + residual, HALF)


def test_few_tiles_with_a_long_sum_are_split():
    hopper = machine_for(normal(1), "sim")
    assert choose_tiling(hopper, 3, 40, 8200, 2).splits > 1
    assert choose_tiling(hopper, 4096, 4096, 4096, 2).splits == 1


@pytest.mark.parametrize(("M", "transpose_b"), [(2, True), (20, True), (70, False)])
def test_int8_matmul_is_exact(run, M, transpose_b):
    a, b = (np.random.default_rng(M).integers(-128, 128, shape, np.int8) for shape in [(M, 144), (144, 96)])
    result = run.call(kernels.matmul, a, b.T.copy() if transpose_b else b, transpose_b=transpose_b, target=run.target)
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, wide(a) @ wide(b))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_cpu_tiles_stay_within_the_limit_of_the_language(dtype):
    cpu = machine_for(normal(1), "cpu")
    for M, N, K in itertools.product([0, 1, 16, 333, 100_000], repeat=3):
        rows, columns, depth, *_ = choose_tiling(cpu, M, N, K, 0, dtype=dtype)
        assert 0 < rows * columns <= 2**20
        assert 0 < max(rows, columns) * depth <= 2**20


def test_float8_matmul(run):
    a, b = normal(20, 160, dtype="float8_e4m3fn"), normal(48, 160, dtype="float8_e4m3fn")
    result = run.call(kernels.matmul, a, b, transpose_b=True, scale=0.25, target=run.target)
    assert result.dtype == ml_dtypes.bfloat16
    check("float8", result, wide(a) @ wide(b).T / 4, BFLOAT)


def test_gated_matmul(run):
    x, gate, up = normal(70, 96) / 8, normal(88, 96), normal(88, 96)
    result = run.call(kernels.gated_matmul, x, gate, up, target=run.target)
    check("gated", result, silu(wide(x) @ wide(gate).T) * (wide(x) @ wide(up).T), HALF)


def test_grouped_matmul_with_transposed_weights(run):
    sizes = [0, 130, 1, 0, 9]
    x, w, offsets = normal(sum(sizes), 72), normal(len(sizes), 40, 72), np.cumsum([0, *sizes], dtype=np.int32)
    exact = np.einsum("mk,mnk->mn", wide(x), wide(w).repeat(sizes, 0))
    check("grouped", run.call(kernels.grouped_matmul, x, w, offsets, transpose_w=True, target=run.target), exact, HALF)


def test_block_scaled_matmul(run):
    M, N, K = 70, 136, 272
    a, b = normal(M, K, dtype="float8_e4m3fn"), normal(N, K, dtype="float8_e4m3fn")
    a_scales, b_scales = normal(M, 3, dtype="float32"), normal(2, 3, dtype="float32")
    left = wide(a) * a_scales.repeat(128, 1)[:, :K]
    right = wide(b) * b_scales.repeat(128, 0).repeat(128, 1)[:N, :K]
    result = run.call(kernels.block_scaled_matmul, a, b, a_scales, b_scales, target=run.target)
    check("block-scaled", result, left @ right.T, BFLOAT)


@pytest.mark.parametrize(
    ("dtype", "K", "group", "tolerance"), [("bfloat16", 8320, 128, BFLOAT), ("float16", 384, 32, HALF)]
)
def test_int4_matmul(run, dtype, K, group, tolerance):
    M, N = 5, 72
    x, scales = normal(M, K, dtype=dtype), normal(K // group, N, dtype=dtype)
    nibbles = np.random.default_rng(0).integers(0, 16, (N, K), np.uint8)
    weights = ((wide(nibbles) - 8) * wide(scales).T.repeat(group, 1)).astype(dtype)
    packed = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    result = run.call(kernels.int4_matmul, x, packed, scales, group=group, target=run.target)
    check("4-bit", result, wide(x) @ wide(weights).T, tolerance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.matmul([[1.0]], normal(1, 1)), "expected an array"),
        (lambda: kernels.matmul(normal(4), normal(4, 4)), r"'a' must be an array of 2 dimensions.*\(4,\)"),
        (lambda: kernels.matmul(normal(4, 4), normal(8, 4)), r"'B' must have shape \(4, 4\)"),
        (lambda: kernels.matmul(normal(4, 4, dtype="int32"), normal(4, 4)), "but got int32"),
        (lambda: kernels.matmul(normal(4, 4), normal(4, 4), activation="swish"), "'swish' is none of"),
        (lambda: kernels.int4_matmul(normal(4, 96), normal(4, 48), normal(2, 4), group=48), "power of two"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(tw.ArgumentError, match=message):
        call()
