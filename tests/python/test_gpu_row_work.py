"""Work on the rows of a fragment that the GPU back end defers or skips, with exact results."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T
from test_gpu_plans import FLOAT, HALF, HOPPER, integers, plan

FAST = {"pass_configs": {"tw.fast_math": True}}
DEFERRED = "keep their own shares"


def running_sum(update, rows, columns, dtype):
    @T.prim_func
    def main(X: T.Tensor((3, rows, columns), dtype), steps: T.int32, Y: T.Tensor((2, rows), dtype)):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((rows, columns), dtype)
            total = T.alloc_fragment((rows,), dtype)
            step_sum = T.alloc_fragment((rows,), dtype)
            step_size = T.alloc_fragment((rows,), dtype)
            step_peak = T.alloc_fragment((rows,), dtype)
            T.fill(total, 5)
            for repeat in T.serial(2):
                for n in T.serial(steps):
                    T.copy(X[n, 0, 0], x)
                    T.reduce_sum(x, step_sum, dim=1)
                    T.reduce_abssum(x, step_size, dim=1)
                    T.reduce_max(x, step_peak, dim=1)
                    for i in T.Parallel(rows):
                        total[i] = update(total[i], step_sum[i], step_size[i], step_peak[i])
                T.copy(total, Y[repeat, 0])

    return main


UPDATES = {
    "sum": (lambda total, sum, size, peak: total + sum, True),
    "decayed": (lambda total, sum, size, peak: total * peak - 3 * sum, True),
    "product of sums": (lambda total, sum, size, peak: total + sum * size, True),
    "offset": (lambda total, sum, size, peak: total + sum + 1, False),
    "square": (lambda total, sum, size, peak: total + sum * sum, False),
    "foreign term": (lambda total, sum, size, peak: total + sum + peak, False),
}


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(32, 24, "int32"), (2, 300, FLOAT)])
@pytest.mark.parametrize("name", UPDATES)
def test_running_sums_are_joined_after_the_loop_only_if_it_is_linear_in_them(run, name, rows, columns, dtype):
    update, deferred = UPDATES[name]
    func, x = running_sum(update, rows, columns, dtype), integers(3, rows, columns, dtype=dtype)
    assert bool(re.search(rf"T.reduce_sum.*\n.*{DEFERRED}", plan(func, **FAST))) == deferred
    kernel = run.compile(func, 2, **FAST)
    for steps in (0, 3):
        totals = [np.full(rows, 5, dtype)]
        for tile in [*x[:steps]] * 2:
            totals.append(update(totals[-1], tile.sum(1), abs(tile).sum(1), tile.max(1)))
        assert_array_equal(run.call(kernel, x, steps), [totals[steps], totals[-1]])


def test_sums_of_floats_keep_their_order_without_fast_math():
    assert DEFERRED not in plan(running_sum(UPDATES["sum"][0], 32, 24, FLOAT))


def test_one_jump_skips_rows_that_need_no_work(run):
    @T.prim_func
    def main(X: T.Tensor((64, 256), FLOAT), Scales: T.Tensor((64,), FLOAT), Y: T.Tensor((64, 256), FLOAT)):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((64, 256), FLOAT)
            a = T.alloc_shared((64, 16), HALF)
            b = T.alloc_shared((16, 256), HALF)
            scales = T.alloc_fragment((64,), FLOAT)
            T.copy(X, x)
            T.copy(Scales, scales)
            T.clear(a)
            T.clear(b)
            T.gemm(a, b, x)
            for i, j in T.Parallel(64, 256):
                if scales[i] > 0:
                    x[i, j] *= scales[i]
            T.copy(x, Y)

    assert "if (has_work)" in tw.lower(main, {"kind": "cuda", "arch": HOPPER}).kernel_source
    x, scales = integers(64, 256, dtype=FLOAT), integers(64, dtype=FLOAT)
    assert_array_equal(run(main, 2, x, scales), x * np.where(scales > 0, scales, 1)[:, None])
