"""Thread-level code and atomics on the CPU: that they run as vectors, and keep their meaning."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T
from test_cpu import whole


@pytest.mark.parametrize(("width", "n"), [(2, 1024), (4, 1021), (8, 1024), (8, 999), (3, 1000)])
def test_each_thread_folds_its_own_run_of_elements(build, width, n):
    blocks = -(-n // (64 * width))

    @T.prim_func
    def fold(X: T.Tensor((n,), "int16"), Y: T.Tensor((n,), "int32"), Z: T.Tensor((blocks, 2, 32), "int32")):
        with T.Kernel(blocks, threads=(32, 2)) as b:
            lane, warp = T.get_thread_binding(0), T.get_thread_binding(1)
            first = ((b * 2 + warp) * 32 + lane) * width
            own = T.alloc_local((width,), "int32")
            total = T.alloc_var("int32")
            for k in T.vectorized(width):
                own[k] = X[first + k]
            for k in T.unroll(width):
                total = total * 3 + own[k] - X[first + k] * 2
            for k in T.vectorized(width):
                Y[first + k] = own[k] * 5
            Z[b, warp, lane] = total

    x = whole(1, n, np.int16)
    kernel = build(fold, [1, 2])
    y, z = kernel(x)
    runs = np.pad(x.astype(np.int32), (0, blocks * 64 * width - n)).reshape(-1, width)
    assert_array_equal(y, 5 * x)
    assert_array_equal(z.ravel(), -np.polyval(runs.T, 3))
    assert width == 3 or "shufflevector" in kernel.get_kernel_source()


def test_a_threads_loop_whose_steps_meet_keeps_its_order(build):
    @T.prim_func
    def meet(X: T.Tensor((32, 8), "int32"), Last: T.Tensor((32,), "int32"), Spilled: T.Tensor((132,), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            for k in T.serial(7):
                X[t, k + 1] += X[t, k]
            for k in T.serial(8):
                Last[t] = X[t, k]
            for k in T.serial(8):
                Spilled[4 * t + k] = X[t, k]

    x = whole(2, (32, 8), np.int32)
    sums, spilled = x.cumsum(1), np.zeros(132)
    for k in range(8):
        spilled[k : k + 128 : 4] = sums[:, k]
    results = build(meet, [1, 2])(x)
    for result, expected in zip([x, *results], [sums, sums[:, -1], spilled], strict=True):
        assert_array_equal(result, expected)


@pytest.mark.parametrize("n", [0, 5, 64, 1000])
def test_threads_may_leave_a_loop_at_different_times(build, n):
    size = T.dynamic("size")

    @T.prim_func
    def sums(X: T.Tensor((size,), "int32"), Y: T.Tensor((2, 48), "int32")):
        with T.Kernel(1, threads=48):
            t = T.get_thread_binding()
            strided, window = T.alloc_var("int32"), T.alloc_var("int32")
            for i in T.serial(t, size, 48):
                strided += X[i]
            for i in T.serial(t, T.min(2 * t - 7, size)):
                window += X[i]
            Y[0, t] = strided
            Y[1, t] = window

    x = whole(3, n, np.int32)
    kernel = build(sums, [1])
    expected = [[x[t::48].sum() for t in range(48)], [x[t : max(2 * t - 7, 0)].sum() for t in range(48)]]
    assert_array_equal(kernel(x), expected)
    assert "llvm.vector.reduce.or" in kernel.get_kernel_source()


@pytest.mark.parametrize("dtype", ["float32", "int32", "float16", "float64"])
@pytest.mark.parametrize("width", [64, 37])
def test_blocks_add_tiles_to_one_tensor(build, dtype, width):
    @T.prim_func
    def add_up(X: T.Tensor((200, 8, width), dtype), Y: T.Tensor((8, width), dtype)):
        with T.Kernel(200) as b:
            for i, j in T.Parallel(8, width):
                T.atomic_add(Y[i, j], X[b, i, j])

    x, y = whole(4, (200, 8, width), dtype), np.ones((8, width), dtype)
    kernel = build(add_up)
    kernel(x, y)
    assert_array_equal(y, x.sum(0, np.float64) + 1)
    assert "runs as vectors" in kernel.explain()


def test_atomics_that_meet_are_joined_first(build):
    @T.prim_func
    def tally(
        X: T.Tensor((70, 100), "int32"),
        Counts: T.Tensor((6,), "int32"),
        Rows: T.Tensor((70,), "float32"),
        Largest: T.Tensor((2,), "float32"),
    ):
        with T.Kernel(5) as b:
            for i, j in T.Parallel(16, 100):
                if b * 16 + i < 70:
                    value = X[b * 16 + i, j]
                    T.atomic_add(Counts[value], 1)
                    if value > 0 and i != 3:
                        T.atomic_add(Rows[b * 16 + i], T.cast(value, "float32"))
                    if value > 100:
                        T.atomic_max(Largest[0], T.cast(value, "float32"))

    x = whole(5, (70, 100), np.int32)
    counts, rows, largest = np.ones(6, np.int32), np.full(70, -0.0, np.float32), np.full(2, np.nan, np.float32)
    kernel = build(tally)
    kernel(x, counts, rows, largest)
    skipped = np.arange(70) % 16 == 3
    assert_array_equal(counts, np.bincount(x[x >= 0], minlength=6) + 1)
    assert_array_equal(rows, np.where(skipped, 0, x.clip(0).sum(1)))
    assert_array_equal(np.signbit(rows), skipped)
    assert np.isnan(largest).all()
    assert kernel.explain().count("join their values first") == 3


def test_tickets_from_a_counter_are_all_different(build):
    @T.prim_func
    def draw(X: T.Tensor((1000,), "int32"), Counter: T.Tensor((1,), "int32"), Tickets: T.Tensor((1000,), "int32")):
        with T.Kernel(16, threads=64) as b:
            i = b * 64 + T.get_thread_binding()
            if X[i] > 0:
                Tickets[i] = T.atomic_add(Counter[0], 1, return_prev=True)

    x, counter, tickets = whole(6, 1000, np.int32), np.zeros(1, np.int32), np.full(1000, -1, np.int32)
    build(draw)(x, counter, tickets)
    assert_array_equal(np.sort(tickets[x > 0]), np.arange(counter[0]))
    assert (tickets[x <= 0] == -1).all()


@pytest.mark.parametrize(
    ("width", "n", "feeds_back"), [(8, 512, False), (4, 251, False), (5, 320, False), (8, 512, True)]
)
def test_terms_are_made_before_a_thread_folds_them_in_order(build, width, n, feeds_back):
    @T.prim_func
    def dot(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32"), Z: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            total = T.alloc_var("float32")
            for k in T.unroll(width):
                total += X[t * width + k] * Y[t * width + k] * (total + 1 if feeds_back else 3)
            Z[t] = total

    x, y = np.random.default_rng(n).standard_normal((2, n), np.float32)
    expected = np.zeros(64, np.float32)
    for terms in np.pad(x * y, (0, 64 * width - n)).reshape(64, width).T:
        expected += terms * (expected + 1 if feeds_back else 3)
    kernel = build(dot, [2])
    assert_array_equal(kernel(x, y), expected)
    assert ("terms" in kernel.ir_after_passes()[-1][2]) != feeds_back


@pytest.mark.parametrize(("times", "n", "shift"), [(2, 512, 0), (2, 201, 0), (4, 203, 4), (2, 200, 1), (3, 200, 0)])
def test_neighbours_unpack_the_same_element(build, times, n, shift):
    @T.prim_func
    def unpack(X: T.Tensor((3, n // times), "int8"), Y: T.Tensor((3, n), "int32")):
        with T.Kernel(3) as b:
            for j in T.Parallel(n):
                Y[b, j] = X[b, (j + shift) // times] * j

    x = whole(1, 3 * (n // times), np.int8).reshape(3, -1)
    kernel = build(unpack, [1])
    columns = np.arange(n)
    assert_array_equal(kernel(x), np.pad(x, [(0, 0), (0, 4)])[:, (columns + shift) // times] * columns)
    if times == 2 and shift == 0:
        assert "runs as vectors" in kernel.explain()
        assert "masked.gather" not in kernel.get_kernel_source()
