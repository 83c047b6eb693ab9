"""Large results that the CPU writes past its caches, and multiplies that it fuses with adds."""

import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T

LARGE = 16 << 20
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 needs streaming stores")


def increment(height, width, dtype, accumulates=False, counts=False):
    @T.prim_func
    def main(X: T.Tensor((height, width), dtype), Y: T.Tensor((height, width), dtype), Count: T.Tensor((1,), "int32")):
        with T.Kernel(T.ceildiv(height, 4)) as block:
            for i, j in T.Parallel(4, width):
                Y[block * 4 + i, j] = X[block * 4 + i, j] + (Y[block * 4 + i, j] if accumulates else 1)
            if counts:
                T.atomic_add(Count[0], 1)

    return tw.compile(main, target="cpu")


def streams(kernel):
    source = kernel.get_kernel_source()
    assert ("!nontemporal" in source) == ("sfence" in source)
    return "!nontemporal" in source


@on_x86
@pytest.mark.parametrize(("dtype", "width"), [("float32", 1024), ("float16", 2048), ("int64", 512), ("float32", 1001)])
def test_results_of_any_size_and_alignment(dtype, width):
    kernel = increment(T.dynamic("height"), width, dtype)
    assert streams(kernel) == (width % 16 == 0)
    for height, shift in [(5, 0), (LARGE // 4000 + 1, 0), (LARGE // 4000 + 1, 1)]:
        x = np.resize(np.arange(251).astype(dtype), (height, width))
        memory = np.zeros(x.size + 64, dtype)
        y = memory[shift : shift + x.size].reshape(x.shape)
        kernel(x, y, np.zeros(1, "int32"))
        assert np.array_equal(y, np.resize(np.arange(1, 252).astype(dtype), x.shape))
        assert not memory[:shift].any()
        assert not memory[shift + x.size :].any()


@on_x86
def test_only_large_results_that_nothing_reads_early_are_streamed():
    height = LARGE // 4096
    assert streams(increment(height, 1024, "float32"))
    assert not streams(increment(height - 4, 1024, "float32"))
    assert not streams(increment(height, 1024, "float32", accumulates=True))
    assert not streams(increment(height, 1024, "float32", counts=True))


@pytest.mark.parametrize("fast_math", [False, True])
def test_only_fast_math_fuses_and_equal_products_still_cancel(fast_math):
    @T.prim_func
    def main(X: T.Tensor((4, 37), "float32"), Y: T.Tensor((3, 37), "float32")):
        with T.Kernel(1):
            for j in T.Parallel(37):
                square = X[0, j] * X[0, j]
                X[0, j] = 0
                Y[0, j] = square + X[1, j]
                Y[1, j] = square + X[2, j] * X[3, j]
                Y[2, j] = square - X[2, j] * X[2, j]

    kernel = tw.compile(main, out_idx=-1, target="cpu", pass_configs={"tw.fast_math": fast_math})
    fuses = "llvm.fma" in kernel.get_kernel_source()
    has_fma = "vector registers of 16 bytes" not in kernel.explain() or platform.machine() != "x86_64"
    assert fuses == (fast_math and has_fma)
    a = np.float32(1 + 2**-12)
    y = kernel(np.repeat(np.array([[a], [-(a * a)], [a], [-a]]), 37, axis=1))
    assert_array_equal(y[0], 2.0**-24 if fuses else 0)
    assert_array_equal(y[1:], 0)
