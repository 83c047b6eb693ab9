"""Whole programs, unedited, as Ascend C on the host implementation: the example's RoPE, and the kernel library."""

import runpy
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import kernels

ROPE = Path(__file__).parents[2] / "examples" / "ascend" / "rope.py"


def normal(*shape, dtype="float16"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def silu(x):
    return x / (1 + np.exp(-x))


@pytest.fixture
def rope(monkeypatch):
    """The script's names. Its imports of tilelang are ours only while it loads, and stay out of other tests."""
    monkeypatch.setitem(sys.modules, "tilelang", tw)
    monkeypatch.setitem(sys.modules, "tilelang.language", T)
    return runpy.run_path(str(ROPE))


@pytest.mark.parametrize(("head_dim", "rope_dim", "most"), [(576, 64, 4096), (128, 128, 4096), (10, 6, 200)])
def test_rope_in_place(rope, head_dim, rope_dim, most):
    kernel = tw.compile(rope["rope_in_place"](head_dim, rope_dim))
    assert "GetValue" not in kernel.get_kernel_source()
    for rows in (0, 1, 47):
        for stride in (head_dim, head_dim + 13):
            rope["check"](kernel, rows, stride, rope_dim)
    rope["check"](kernel, most, head_dim + 13, rope_dim)


def test_the_reference_check_sees_a_write_beside_the_rotated_elements(rope):
    def overrun(x_in, sin, cos, x_out, rows, stride):
        x_out[0, 4] = 100

    overrun.params = tw.compile(rope["rope_in_place"](8, 4)).params
    with pytest.raises(AssertionError, match="Mismatched elements: 1 "):
        rope["check"](overrun, 0, 8, 4)


def test_rms_norm():
    x, gain = normal(45, 1000, dtype=ml_dtypes.bfloat16), normal(1000, dtype=ml_dtypes.bfloat16)
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * gain.astype(np.float64)
    np.testing.assert_allclose(kernels.rms_norm(x, gain, target="ascendc").astype(np.float64), expected, rtol=2**-8)


def test_softmax():
    x = normal(45, 333, dtype="float32") * 10
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(kernels.softmax(x, target="ascendc"), weights / weights.sum(1, keepdims=True), rtol=2e-5)


def test_a_ragged_product_with_an_epilogue():
    a, b, bias, residual = normal(150, 70), normal(70, 200), normal(200), normal(150, 200)
    result = kernels.matmul(a, b, bias=bias, activation="silu", residual=residual, target="ascendc")
    np.testing.assert_allclose(result, silu(a.astype(np.float64) @ b + bias) + residual, rtol=2**-10, atol=1e-4)


def test_a_gated_product():
    x, (gate, up) = normal(37, 70), normal(2, 90, 70)
    wide = x.astype(np.float64)
    result = kernels.gated_matmul(x, gate, up, target="ascendc")
    np.testing.assert_allclose(result, silu(wide @ gate.T) * (wide @ up.T), rtol=2**-10, atol=1e-4)
