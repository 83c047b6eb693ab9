"""Fusion on the CPU: where it fires, and the dependences that must stop it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
import tilewright.language as T

MERGED, STRIPS = "runs inside an earlier loop", "take turns on strips"


def cpu(func, out_idx=-1):
    return tw.compile(func, out_idx, target="cpu")


def whole(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(("rows", "width"), [(16, 2), (6, 13), (32, 64), (64, 300), (4, 5001), (1, 100)])
def test_softmax_with_a_ragged_last_block(rows, width):
    height = T.dynamic("height")

    @T.prim_func
    def main(X: T.Tensor((height, width), "float32"), Y: T.Tensor((height, width), "float32")):
        with T.Kernel(T.ceildiv(height, rows)) as block:
            x = T.alloc_fragment((rows, width), "float32")
            peak = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(X[block * rows, 0], x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(rows, width):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, width):
                x[i, j] /= total[i]
            T.copy(x, Y[block * rows, 0])

    kernel, x = cpu(main), whole(2 * rows + 1, width)
    assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert MERGED in kernel.explain()
    assert (STRIPS in kernel.explain()) == (rows * width > 8192)


@pytest.mark.parametrize("case", ["own", "next row", "next column", "transposed", "first row"])
def test_reads_of_other_elements_see_the_whole_earlier_loop(case):
    n = 128
    pick = {
        "own": lambda i, j: (i, j),
        "next row": lambda i, j: ((i + 1) % n, j),
        "next column": lambda i, j: (i, (j + 1) % n),
        "transposed": lambda i, j: (j, i),
        "first row": lambda i, j: (0 * i, j),
    }[case]

    @T.prim_func
    def main(X: T.Tensor((n, n), "float32"), Y: T.Tensor((n, n), "float32")):
        with T.Kernel(1):
            s = T.alloc_shared((n, n), "float32")
            t = T.alloc_shared((n, n), "float32")
            for i, j in T.Parallel(n, n):
                s[i, j] = X[i, j] + 1
            for i, j in T.Parallel(n, n):
                row, column = pick(i, j)
                t[i, j] = s[row, column] * 2
            for i, j in T.Parallel(n, n):
                s[i, j] = t[i, j] - s[i, j]
            T.copy(s, Y)

    x = whole(n, n)
    assert_array_equal(cpu(main)(x), 2 * (x + 1)[pick(*np.indices((n, n)))] - (x + 1))


@pytest.mark.parametrize("overlapping", [False, True])
def test_a_copy_outlasts_a_write_to_its_source(overlapping):
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float32"), W: T.Tensor((8, 64), "float32"), Y: T.Tensor((8, 64), "float32")):
        with T.Kernel(1):
            x = T.alloc_fragment((8, 64), "float32")
            T.copy(X, x)
            T.fill(W if overlapping else X, 7)
            T.copy(x, Y)

    x = whole(8, 64)
    assert_array_equal(cpu(main)(x, x if overlapping else x.copy()), whole(8, 64))
    assert_array_equal(x, 7)


def test_a_tile_carries_its_value_between_steps():
    @T.prim_func
    def main(X: T.Tensor((3, 64, 256), "float32"), Y: T.Tensor((3, 64), "float32")):
        with T.Kernel(1):
            previous = T.alloc_fragment((64, 256), "float32")
            change = T.alloc_fragment((64, 256), "float32")
            total = T.alloc_fragment((64,), "float32")
            for step in T.serial(3):
                for i, j in T.Parallel(64, 256):
                    change[i, j] = X[step, i, j] - T.if_then_else(step > 0, previous[i, j], 0)
                T.reduce_sum(change, total, dim=1)
                T.copy(X[step, :, :], previous)
                T.copy(total, Y[step, :])

    x = whole(3, 64, 256)
    assert_array_equal(cpu(main)(x), np.diff(x, axis=0, prepend=0).sum(2))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_extremes_skip_nan_and_order_the_zeros(dtype):
    @T.prim_func
    def main(X: T.Tensor((70, 70), dtype), Y: T.Tensor((2, 70), dtype)):
        with T.Kernel(1):
            x = T.alloc_fragment((70, 70), dtype)
            negated = T.alloc_fragment((70, 70), dtype)
            highest = T.alloc_fragment((70,), dtype)
            lowest = T.alloc_fragment((70,), dtype)
            T.copy(X, x)
            for i, j in T.Parallel(70, 70):
                negated[i, j] = -x[i, j]
            T.reduce_max(x, highest, dim=1)
            T.reduce_min(negated, lowest, dim=1)
            T.copy(highest, Y[0, :])
            T.copy(lowest, Y[1, :])

    x = np.random.default_rng(0).choice([np.nan, -0.0, -1], (70, 70)).astype(dtype)
    has_plus = np.arange(70) % 3 != 0
    np.fill_diagonal(x, np.where(has_plus, 0.0, -0.0))
    y = cpu(main)(x)
    assert_array_equal(y, 0)
    assert_array_equal(np.signbit(y), [~has_plus, has_plus])


@pytest.mark.parametrize("width", [40, 64, 211])
def test_sums_down_columns_use_several_vectors(width):
    @T.prim_func
    def main(X: T.Tensor((37, width), "int32"), Y: T.Tensor((width,), "int32")):
        with T.Kernel(1):
            x = T.alloc_fragment((37, width), "int32")
            total = T.alloc_fragment((width,), "int32")
            T.copy(X, x)
            T.reduce_sum(x, total, dim=0)
            T.copy(total, Y)

    x = whole(37, width, dtype="int32")
    assert_array_equal(cpu(main)(x), x.sum(0))


def test_a_long_kernel_whose_loops_become_functions():
    count = 32

    @T.macro
    def step(a, c, total, Y, number):
        T.gemm(a, a, c, clear_accum=number == 0)
        T.reduce_sum(c, total, dim=1)
        T.copy(total, Y[number, :])

    @T.prim_func
    def main(A: T.Tensor((32, 32), "float32"), Y: T.Tensor((count, 32), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((32, 32), "float32")
            c = T.alloc_fragment((32, 32), "float32")
            total = T.alloc_fragment((32,), "float32")
            T.copy(A, a)
            [step(a, c, total, Y, number) for number in range(count)]

    a = whole(32, 32)
    assert_array_equal(cpu(main)(a), np.outer(np.arange(1, count + 1), (a @ a).sum(1)))
