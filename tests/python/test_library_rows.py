"""The library's softmax, norms and RoPE, against float64."""

import harness
import numpy as np
import pytest
from harness import check, normal

import tilewright as tw
from tilewright import kernels
from tilewright.kernels._dispatch import machine_for
from tilewright.kernels.norms import _LongRows, _normalize

# In registers, with padding and without; then in chunks, some of which are read twice.
SHAPES = [(5, 1024, "float16"), (3, 777, "float32"), (3, 14_000, "float16"), (2, 30_001, "float32")]
TOLERANCES = {"float16": 2**-10, "float32": 1e-5}


@pytest.mark.parametrize(("height", "width", "dtype"), SHAPES)
def test_softmax(run, height, width, dtype):
    x = normal(height, width, dtype=dtype) - 200
    x[0, ::3] = -np.inf
    result = run.call(kernels.softmax, x, target=run.target)
    check("softmax", result, harness.softmax(x.astype(np.float64)), TOLERANCES[dtype])


@pytest.mark.parametrize(("height", "width", "dtype"), SHAPES)
def test_rms_norm(run, height, width, dtype):
    x, gain = normal(height, width, dtype=dtype), normal(width, dtype=dtype)
    wide = x.astype(np.float64)
    exact = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 0.5) * gain
    check("RMSNorm", run.call(kernels.rms_norm, x, gain, epsilon=0.5, target=run.target), exact, TOLERANCES[dtype])


@pytest.mark.parametrize(("height", "width", "dtype"), SHAPES)
def test_layer_norm(run, height, width, dtype):
    x, gain, bias = normal(height, width, dtype=dtype) + 3, normal(width, dtype=dtype), normal(width, dtype=dtype)
    wide = x.astype(np.float64)
    exact = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * gain + bias
    check("LayerNorm", run.call(kernels.layer_norm, x, gain, bias, target=run.target), exact, TOLERANCES[dtype])


@pytest.mark.parametrize("width", [1000, 1027])
def test_a_block_takes_several_long_rows(run, width):
    x, gain, bias = (normal(*shape, dtype="float32") for shape in [(5, width), (width,), (width,)])
    blocking = _LongRows(threads=32, vector=4, chunk=2, kept=5, blocks=2)
    normalize = _normalize(machine_for(x, run.target))
    wide = x.astype(np.float64)
    exact = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True) * gain + bias
    kernel = normalize("layer_norm", width, "float32", True, True, blocking)
    check("LayerNorm", run.call(kernel, x + 10, gain, bias, 0.0), exact, 1e-5)
    x[2, :600] = -np.inf
    kernel = normalize("softmax", width, "float32", False, False, blocking)
    check("softmax", run.call(kernel, x, None, None, 0.0), harness.softmax(x.astype(np.float64)), 1e-5)


def test_leading_axes_are_a_batch():
    x = normal(2, 3, 10, dtype="float32")
    check("softmax", kernels.softmax(x), harness.softmax(x.astype(np.float64)), 1e-6)
    assert kernels.softmax(x[:0]).shape == (0, 3, 10)


def test_rows_must_not_be_empty():
    with pytest.raises(tw.ArgumentError, match="at least one element"):
        kernels.softmax(normal(3, 0))


@pytest.mark.parametrize(("heads", "dim"), [(40, 128), (3, 10)])
def test_rope(run, heads, dim):
    x, angles, positions = normal(5, heads, dim), normal(9, dim // 2, dtype="float32"), np.int32([8, 0, 3, 3, 1])
    low, high = np.split(x.astype(np.float64), 2, axis=2)
    turned = (low + 1j * high) * np.exp(1j * angles[positions, None].astype(np.float64))
    result = run.call(kernels.rope, x, np.cos(angles), np.sin(angles), positions, target=run.target)
    check("RoPE", result, np.concatenate([turned.real, turned.imag], axis=2), 2**-10)
