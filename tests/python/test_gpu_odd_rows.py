"""Rows that start between vectors keep wide accesses, a warp's atomics are joined, and neither changes a result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T

CUT = "at its edges"


def explain(func):
    return tw.compile(func, target="sim").explain()


def small_numbers(dtype, *shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "rows", "width", "tile"),
    [("float16", 1, 1003, 1003), ("float16", 3, 777, 1024), ("float32", 2, 301, 301), ("int8", 1, 1101, 1101)],
)
def test_odd_rows_are_cut_into_a_body_and_an_edge(run, dtype, rows, width, tile):
    @T.prim_func
    def main(X: T.Tensor((17, width), dtype), Gain: T.Tensor((width,), dtype), Y: T.Tensor((17, width), "float32")):
        with T.Kernel(T.ceildiv(17, rows), threads=64) as block:
            x = T.alloc_fragment((rows, tile), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(X[block * rows, 0], x)
            T.reduce_abssum(x, total, dim=1)
            for i, j in T.Parallel(rows, tile):
                Y[block * rows + i, j] = x[i, j] * T.float32(Gain[j]) + total[i] + j

    x, gain = small_numbers(dtype, 17, width), small_numbers(dtype, width)
    wide = x.astype(np.float64)
    assert_array_equal(run(main, [-1], x, gain), wide * gain + abs(wide).sum(1, keepdims=True) + np.arange(width))
    assert CUT in explain(main) and "passes through" not in explain(main)


def test_an_access_that_only_the_edge_makes_is_still_ordered(run):
    @T.prim_func
    def main(X: T.Tensor((3, 301), "float32"), Y: T.Tensor((3, 301), "float32"), Z: T.Tensor((3,), "float32")):
        with T.Kernel(3, threads=64) as row:
            for j in T.Parallel(301):
                Y[row, j] = X[row, j]
            for j in T.Parallel(301):
                if j == 300:
                    Z[row] = Y[row, 200]

    x = small_numbers("float32", 3, 301)
    assert_array_equal(run(main, [1, 2], x)[1], x[:, 200])
    assert CUT in explain(main)


@pytest.mark.parametrize("use", ["reversed", "columns", "moving"])
def test_rows_stay_whole_where_the_cut_would_show(run, use):
    @T.prim_func
    def main(X: T.Tensor((4, 301), "float32"), Y: T.Tensor((4, 301), "float32")):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment((4, 301), "float32")
            sums = T.alloc_fragment((301,), "float32")
            if use == "moving":
                T.clear(sums)
                for row in T.serial(4):
                    for j in T.Parallel(301):
                        sums[j] += X[row, j]
                        Y[row, j] = sums[j]
            else:
                T.copy(X, x)
                if use == "columns":
                    T.reduce_sum(x, sums, dim=0)
                for i, j in T.Parallel(4, 301):
                    Y[i, j] = sums[j] if use == "columns" else x[i, 300 - j]

    x = small_numbers("float32", 4, 301)
    exact = {"reversed": x[:, ::-1], "columns": np.tile(x.sum(0), (4, 1)), "moving": x.cumsum(0)}
    assert_array_equal(run(main, [-1], x), exact[use])
    assert CUT not in explain(main)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_a_load_at_any_offset_is_cut_out_of_aligned_vectors(run, dtype):
    @T.prim_func
    def main(X: T.Tensor((500,), dtype), Y: T.Tensor((40, 512), dtype)):
        with T.Kernel(40, threads=32) as block:
            for j in T.Parallel(512):
                Y[block, j] = X[j + block - 20]

    x = small_numbers(dtype, 500)
    padded = np.pad(x, (20, 40))
    assert_array_equal(run(main, [-1], x), [padded[block : block + 512] for block in range(40)])
    assert "X_window" in tw.lower(main, target="cuda -arch=sm_90a").kernel_source


@pytest.mark.parametrize(("sharers", "active", "joined"), [(32, 64, True), (16, 64, False), (32, 50, False)])
def test_a_warp_joins_its_atomics_on_one_address(run, sharers, active, joined):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Sums: T.Tensor((4,), "int32"), Peaks: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            group = thread // sharers
            if thread < active:
                T.atomic_add(Sums[group], X[thread])
                T.atomic_max(Peaks[group], X[thread])

    x, sums, peaks = small_numbers("int32", 64) - 20, np.zeros(4, np.int32), np.full(4, -99, np.int32)
    run(main, [], x, sums, peaks)
    groups = [x[:active][first : first + sharers] for first in range(0, 4 * sharers, sharers)]
    assert_array_equal(sums, [group.sum() for group in groups])
    assert_array_equal(peaks, [group.max(initial=-99) for group in groups])
    assert ("join their values" in explain(main)) == joined


def test_a_wide_row_gets_more_threads_and_leaves_room_for_a_second_block():
    @T.prim_func
    def main(X: T.Tensor((2, 16384), "float32"), Y: T.Tensor((2, 16384), "float32")):
        with T.Kernel(2, threads=128) as row:
            x = T.alloc_fragment((16384,), "float32")
            total = T.alloc_fragment((1,), "float32")
            T.copy(X[row, :], x)
            T.reduce_sum(x, total, dim=0)
            for j in T.Parallel(16384):
                Y[row, j] = x[j] / total[0]

    assert "__launch_bounds__(256, 2)" in tw.lower(main, target="cuda -arch=sm_90a").kernel_source
