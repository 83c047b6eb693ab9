"""Statements in which a tile's elements meet each other: butterflies, long scans, and steps that store slices."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

RNG = np.random.default_rng(0)
HOPPER = {"kind": "sim", "arch": "sm_90a"}


def flips(shape, row_flip, column_flip, dtype="int32", threads=128):
    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=threads):
            x = T.alloc_fragment(shape, dtype)
            T.copy(X, x)
            for i, j in T.Parallel(*shape):
                Y[i, j] = x[i ^ row_flip, j ^ column_flip] - x[i, j]

    return main


@pytest.mark.parametrize(
    ("shape", "row_flip", "column_flip", "dtype", "threads"),
    [
        ((1, 2048), 0, 2047, "int32", 128),
        ((1, 2048), 0, 1029, "float16", 128),
        ((16, 64), 9, 5, "int8", 64),
        ((8, 96), 1, 3, "int64", 128),
        ((6, 12), 0, 2, "float32", 96),
        ((2, 32), 1, 16, "int32", 128),
        ((4, 192), 2, 32, "int32", 48),
    ],
)
def test_an_element_finds_its_partner(run, shape, row_flip, column_flip, dtype, threads):
    x = RNG.integers(-60, 60, shape).astype(dtype)
    partners = x[np.ix_(np.arange(shape[0]) ^ row_flip, np.arange(shape[1]) ^ column_flip)]
    np.testing.assert_array_equal(run(flips(shape, row_flip, column_flip, dtype, threads), [1], x), partners - x)


@pytest.mark.parametrize(
    ("flip", "way"), [(1, "in each thread's own registers"), (16, "by shuffles"), (256, "through shared memory")]
)
def test_a_partner_comes_the_nearest_way(flip, way):
    notes = tw.compile(flips((1, 2048), 0, flip), target=HOPPER).explain()
    assert f"'x' finds its partners {way}" in notes
    assert "passes through" not in notes


def bitonic_sort(bits):
    size = 1 << bits

    @T.prim_func
    def main(X: T.Tensor((size,), "int32"), Y: T.Tensor((size,), "int32")):
        with T.Kernel(1, threads=64):
            x = T.alloc_fragment((size,), "int32")
            T.copy(X, x)
            for merge in range(1, bits + 1):
                for step in range(merge):
                    y = T.alloc_fragment((size,), "int32")
                    distance = 1 << (merge - 1 - step)
                    for i in T.Parallel(size):
                        other = x[i ^ distance]
                        is_low = ((i & distance) == 0) == ((i >> merge) % 2 == 0)
                        y[i] = T.min(x[i], other) if is_low else T.max(x[i], other)
                    T.copy(y, x)
            T.copy(x, Y)

    return main


def test_a_sorting_network(run):
    x = RNG.integers(-999, 999, 128, dtype=np.int32)
    kernel = run.compile(bitonic_sort(7), [1])
    np.testing.assert_array_equal(run.call(kernel, x), np.sort(x))
    assert "passes through" not in kernel.explain()
    assert "llvm.masked" not in kernel.get_kernel_source()


def test_a_choice_reads_a_tile_without_masks_only_inside_it(run):
    @T.prim_func
    def main(X: T.Tensor((100,), "int32"), Y: T.Tensor((100,), "int32")):
        with T.Kernel(1):
            x = T.alloc_shared((100,), "int32")
            T.copy(X, x)
            for i in T.Parallel(100):
                Y[i] = x[99 - i] if x[i] > 0 else x[i * 1000003] if i < 1 else -x[i]

    x = RNG.integers(-9, 9, 100, dtype=np.int32)
    np.testing.assert_array_equal(run(main, [1], x), np.where(x > 0, x[::-1], np.where(np.arange(100) < 1, x, -x)))


def test_butterflies_in_place(run):
    @T.prim_func
    def main(X: T.Tensor((256,), "int32"), Y: T.Tensor((256,), "int32")):
        with T.Kernel(1):
            x = T.alloc_shared((256,), "int32")
            T.copy(X, x)
            for stage in T.unroll(8):
                half = 1 << stage
                for pair in T.Parallel(128):
                    i = pair // half * 2 * half + pair % half
                    x[i], x[i + half] = x[i] + x[i + half], x[i] - x[i + half]
            T.copy(x, Y)

    x, index = RNG.integers(-99, 99, 256, dtype=np.int32), np.arange(256)
    signs = np.where(np.bitwise_count(index[:, None] & index) % 2, -1, 1)
    np.testing.assert_array_equal(run(main, [1], x), signs @ x)


def prefix_sums(shape, dim, reverse, allocate, dtype):
    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=128):
            x = allocate(shape, dtype)
            T.copy(X, x)
            T.cumsum(x, dim=dim, reverse=reverse)
            T.copy(x, Y)

    return main


@pytest.mark.parametrize(
    ("shape", "dim", "reverse", "allocate", "dtype"),
    [
        ((2000,), 0, False, T.alloc_shared, "int32"),
        ((3, 333), 1, True, T.alloc_shared, "float16"),
        ((100, 1, 4), 0, True, T.alloc_fragment, "int8"),
        ((2, 448), 1, False, T.alloc_fragment, "float32"),
    ],
)
def test_long_scans(run, shape, dim, reverse, allocate, dtype):
    x = RNG.integers(-5, 6, shape).astype(dtype)
    turn = (lambda array: np.flip(array, dim)) if reverse else (lambda array: array)
    expected = turn(turn(x).cumsum(dim, dtype=dtype))
    np.testing.assert_array_equal(run(prefix_sums(shape, dim, reverse, allocate, dtype), [1], x), expected)


def test_threads_share_a_long_scan():
    assert (
        "piece_totals"
        in tw.lower(prefix_sums((2000,), 0, False, T.alloc_shared, "int32"), "cuda -arch=sm_90a").kernel_source
    )


def stores_by_step(row_of):
    """Each step's threads write other columns than in the step before."""

    @T.prim_func
    def main(X: T.Tensor((8, 128), "int32"), Y: T.Tensor((8, 128), "int32")):
        with T.Kernel(1, threads=128):
            y = T.alloc_shared((8, 128), "int32")
            T.clear(y)
            for step in range(8):
                for i in T.Parallel(128):
                    y[row_of(step, i), (i + 33 * step) % 128] = X[step, i]
            T.copy(y, Y)

    return main


@pytest.mark.parametrize(
    ("row_of", "is_ordered"),
    [
        (lambda step, i: 7 - step, False),
        (lambda step, i: step // 2, True),
        (lambda step, i: (step + i // 16) % 8, True),
    ],
)
def test_steps_are_ordered_only_where_their_stores_may_meet(row_of, is_ordered):
    x, expected, i = RNG.integers(1, 999, (8, 128), dtype=np.int32), np.zeros((8, 128), np.int32), np.arange(128)
    for step in range(8):
        expected[row_of(step, i), (i + 33 * step) % 128] = x[step]
    kernel = tw.compile(stores_by_step(row_of), [1], target=HOPPER)
    np.testing.assert_array_equal(kernel(x), expected)
    assert tw.lower(stores_by_step(row_of), "cuda -arch=sm_90a").kernel_source.count("__syncthreads") == 2 + is_ordered


def test_a_pipelined_loop_says_when_nothing_runs_ahead():
    @T.prim_func
    def main(X: T.Tensor((4, 128), "float32"), Y: T.Tensor((4, 128), "float32")):
        with T.Kernel(1):
            x = T.alloc_fragment((128,), "float32")
            for step in T.Pipelined(4, num_stages=2):
                T.copy(X[step, :], x)
                T.copy(x, Y[step, :])

    assert "nothing is loaded ahead" in tw.compile(main, target=HOPPER).explain()


@pytest.mark.parametrize(("row_flip", "column_flip"), [(8, 1), (3, 34), (33, 4)])
def test_partners_in_a_product_and_in_its_rows(run, row_flip, column_flip):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a = T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            top = T.alloc_fragment((64,), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.reduce_max(c, top)
            for i, j in T.Parallel(64, 64):
                Y[i, j] = c[i ^ row_flip, j ^ column_flip] + c[i, j] - top[i ^ row_flip]

    a, index = RNG.integers(-4, 5, (64, 64)), np.arange(64)
    c = a @ a
    expected = (c[:, index ^ column_flip] - c.max(1, keepdims=True))[index ^ row_flip] + c
    np.testing.assert_array_equal(run(main, [1], a.astype(np.float16)), expected)
