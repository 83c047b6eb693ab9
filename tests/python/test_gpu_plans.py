"""The GPU planner takes its fast paths where it may, declines them where it must, and keeps results exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T

HALF, FLOAT = "float16", "float32"
HOPPER, AMPERE = "sm_90a", "sm_80"


def integers(*shape, dtype=HALF):
    """Small enough that every sum here is exact in any order."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def product(a, b):
    return a.astype(FLOAT) @ b.astype(FLOAT)


def plan(func, arch=HOPPER, **options):
    return tw.compile(func, target={"kind": "sim", "arch": arch}, **options).explain()


def load_tiles(A, B, a, b, row, column, k):
    T.copy(A[row, k], a)
    T.copy(B[k, column], b)


def multiply_step(A, B, a, b, c, row, column, k):
    load_tiles(A, B, a, b, row, column, k)
    T.gemm(a, b, c)


def store_tile(c, C, row, column):
    T.copy(c, C[row, column])


def gemm(M, N, K, tile=(64, 64, 64), step=multiply_step, finish=store_tile, covered=None):
    """A pipelined product, whose `step` and `finish` a test may replace. It stops at the `covered` N and K."""
    BM, BN, BK = tile
    columns, depth = covered or (N, K)

    @T.prim_func
    def main(A: T.Tensor((M, K), HALF), B: T.Tensor((K, N), HALF), C: T.Tensor((M, N), FLOAT)):
        with T.Kernel(T.ceildiv(columns, BN), T.ceildiv(M, BM), threads=128) as (bx, by):
            a = T.alloc_shared((BM, BK), HALF)
            b = T.alloc_shared((BK, BN), HALF)
            c = T.alloc_fragment((BM, BN), FLOAT)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(depth, BK), num_stages=3):
                step(A, B, a, b, c, by * BM, bx * BN, k * BK)
            finish(c, C, by * BM, bx * BN)

    return main


def multiplied(run, func, M, N, K, **options):
    """Gives the operands, and what the kernel makes of a result that starts as ones."""
    a, b, c = integers(M, K), integers(K, N), np.ones((M, N), FLOAT)
    run(func, None, a, b, c, **options)
    return a, b, c


@pytest.mark.parametrize(
    ("arch", "phrases"),
    [
        (
            HOPPER,
            ["wgmma m64", "a producer warpgroup", "loaded by TMA", "stay in flight", "persistent", "stored by TMA"],
        ),
        (AMPERE, ["mma.sync", "3 of 3 stages", "cp.async"]),
    ],
)
def test_a_plain_product_takes_every_fast_path(arch, phrases):
    text = plan(gemm(4096, 4096, 4096, (128, 128, 32)), arch)
    assert [phrase for phrase in phrases if phrase not in text] == []


@T.macro
def add_in_place(c, C, row, column):
    for i, j in T.Parallel(*c.shape):
        C[row + i, column + j] += c[i, j]


def store_twice(c, C, row, column):
    T.fill(C[row : row + 64, column : column + 64], 5)
    T.copy(c, C[row, column])


@pytest.mark.parametrize(
    ("blocks", "finish", "pairs"),
    [(17, store_tile, True), (17, add_in_place, False), (17, store_twice, False), (4, add_in_place, True)],
)
def test_an_odd_block_out_has_a_partner_only_if_it_may_run_twice(run, blocks, finish, pairs):
    M, N, K = 64 * blocks, 64, 128
    func = gemm(M, N, K, finish=finish)
    pass_configs = {"tw.cluster": 2, "tw.widen_tiles": False}
    assert ("clusters of 2" in plan(func, pass_configs=pass_configs)) == pairs
    a, b, c = multiplied(run, func, M, N, K, pass_configs=pass_configs)
    assert_array_equal(c, product(a, b) + (finish is add_in_place))


@T.macro
def double_in_place(A, B, a, b, c, row, column, k):
    load_tiles(A, B, a, b, row, column, k)
    for i, j in T.Parallel(*a.shape):
        a[i, j] *= 2
    T.gemm(a, b, c)


def load_twice(A, B, a, b, c, row, column, k):
    multiply_step(A, B, a, b, c, row, column, k)
    T.copy(A[row, k], a)
    T.gemm(a, b, c)


@T.macro
def keep_first_tile(A, B, a, b, c, row, column, k):
    if k == 0:
        T.copy(A[row, 0], a)
    T.copy(B[k, column], b)
    T.gemm(a, b, c)


@T.macro
def skip_odd_steps(A, B, a, b, c, row, column, k):
    if k % 128 == 0:
        multiply_step(A, B, a, b, c, row, column, k)


@T.macro
def stop_early(A, B, a, b, c, row, column, k):
    for part in T.serial(4):
        if part > 1:
            break
        multiply_step(A, B, a, b, c, row, column, k)


@pytest.mark.parametrize(
    ("step", "seen", "phrase"),
    [
        (double_in_place, lambda a: 2 * a, "loaded by TMA"),
        (load_twice, lambda a: 2 * a, "loaded by TMA"),
        (stop_early, lambda a: 2 * a, "loaded by TMA"),
        (skip_odd_steps, lambda a: a * (np.arange(a.shape[1]) % 128 < 64), "stay in flight"),
        (keep_first_tile, lambda a: np.tile(a[:, :64], 5), "'a' is not loaded ahead"),
    ],
    ids=["updated", "loaded twice", "break", "branch", "carried"],
)
def test_loads_run_ahead_around_other_statements(run, step, seen, phrase):
    func = gemm(128, 64, 320, step=step)
    assert phrase in plan(func)
    a, b, c = multiplied(run, func, 128, 64, 320, pass_configs={"tw.stages": 2})
    assert_array_equal(c, product(seen(a), b))


def test_a_folded_clear_still_happens_when_no_step_runs(run):
    K = T.dynamic("K")
    func = gemm(64, 64, K)
    kernel = run.compile(func)
    for depth in (0, 128):
        a, b, c = integers(64, depth), integers(depth, 64), np.ones((64, 64), FLOAT)
        run.call(kernel, a, b, c)
        assert_array_equal(c, product(a, b))


@pytest.mark.parametrize("grid", [(-1, -1), (0, 2), (-3, 1), (1, 1)])
def test_a_persistent_kernel_with_an_empty_grid_does_nothing(run, grid):
    @T.prim_func
    def main(
        A: T.Tensor((64, 128), HALF), B: T.Tensor((128, 64), HALF), C: T.Tensor((64, 64), FLOAT), m: T.int32, n: T.int32
    ):
        with T.Kernel(m, n, threads=128) as (bx, by):
            a = T.alloc_shared((64, 64), HALF)
            b = T.alloc_shared((64, 64), HALF)
            c = T.alloc_fragment((64, 64), FLOAT)
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                multiply_step(A, B, a, b, c, by * 64, bx * 64, k * 64)
            T.copy(c, C[by * 64, bx * 64])

    a, b, c = integers(64, 128), integers(128, 64), np.ones((64, 64), FLOAT)
    run(main, None, a, b, c, *grid)
    assert_array_equal(c, product(a, b) if min(grid) > 0 else 1)


def test_no_warp_falls_behind_while_products_are_skipped(run):
    @T.macro
    def step(A, B, a, b, c, row, column, k):
        load_tiles(A, B, a, b, row, column, k)
        if k >= 640:
            T.gemm(a, b, c)

    a, b, c = multiplied(run, gemm(64, 64, 768, step=step), 64, 64, 768)
    assert_array_equal(c, product(a[:, 640:], b[640:]))


def test_a_load_does_not_overtake_a_later_store_to_its_tile(run):
    @T.macro
    def step(A, B, a, b, c, row, column, k):
        for i, j in T.Parallel(64, 64):
            a[i, j] = A[row + i, k + j]
            if i == 3:
                a[i, j] = 0
        T.copy(B[k, column], b)
        T.gemm(a, b, c)

    a, b, c = multiplied(run, gemm(64, 64, 256, step=step), 64, 64, 256)
    a[3] = 0
    assert_array_equal(c, product(a, b))


def test_all_threads_see_what_one_wrote_to_a_small_fragment(run):
    @T.prim_func
    def main(C: T.Tensor((128,), FLOAT)):
        with T.Kernel(1, threads=128):
            pair = T.alloc_fragment((2,), FLOAT)
            T.clear(pair)
            if T.get_thread_binding() == 5:
                pair[1] = 7
            for i in T.Parallel(128):
                C[i] = pair[i % 2]

    assert_array_equal(run(main, [0]), [0, 7] * 64)


def test_a_replicated_loop_updates_a_fragment_that_other_threads_hold(run):
    @T.prim_func
    def main(X: T.Tensor((32, 32), FLOAT), C: T.Tensor((32, 32), FLOAT)):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((32, 32), FLOAT)
            rows = T.alloc_fragment((32,), FLOAT)
            columns = T.alloc_fragment((32,), FLOAT)
            T.copy(X, x)
            T.reduce_sum(x, rows, dim=1)
            T.reduce_sum(x, columns, dim=0)
            for i in T.Parallel(32):
                rows[i] += columns[i]
                columns[i] += rows[i]
            for i, j in T.Parallel(32, 32):
                C[i, j] = x[i, j] + rows[i] * 100 + columns[j]

    x = integers(32, 32, dtype=FLOAT)
    rows = x.sum(axis=1) + x.sum(axis=0)
    assert_array_equal(run(main, [1], x), x + rows[:, None] * 100 + x.sum(axis=0) + rows)


def test_long_share_of_a_thread_stays_a_loop(run):
    @T.prim_func
    def double(X: T.Tensor((100, 48), FLOAT), Y: T.Tensor((100, 48), FLOAT)):
        with T.Kernel(1, threads=2):
            for i, j in T.Parallel(100, 48):
                Y[i, j] = X[i, j] * 2

    assert "#pragma unroll 1\n" in tw.lower(double, {"kind": "cuda", "arch": HOPPER}).kernel_source
    x = integers(100, 48, dtype=FLOAT)
    assert_array_equal(run(double, [1], x), 2 * x)


@pytest.mark.parametrize(("rows_down", "is_early", "by_tma"), [(0, True, True), (64, True, False), (0, False, False)])
def test_a_result_goes_by_tma_only_if_threads_have_read_just_their_own_old_values(run, rows_down, is_early, by_tma):
    @T.prim_func
    def main(A: T.Tensor((64, 64), HALF), B: T.Tensor((64, 64), HALF), C: T.Tensor((192, 64), FLOAT)):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), HALF)
            b = T.alloc_shared((64, 64), HALF)
            c = T.alloc_fragment((64, 64), FLOAT)
            old = T.alloc_fragment((64, 64), FLOAT)
            T.clear(c)
            T.clear(old)
            if is_early:
                T.copy(C[rows_down, 0], old)
            multiply_step(A, B, a, b, c, 0, 0, 0)
            for i, j in T.Parallel(64, 64):
                C[i, j] = c[i, j] + old[i, j]
            if not is_early:
                T.copy(C[rows_down, 0], old)
                T.copy(old, C[128, 0])

    a, b, c = integers(64, 64), integers(64, 64), integers(192, 64, dtype=FLOAT)
    expected = c.copy()
    expected[:64] = product(a, b) + (c[rows_down : rows_down + 64] if is_early else 0)
    if not is_early:
        expected[128:] = expected[:64]
    run(main, None, a, b, c)
    assert_array_equal(c, expected)
    assert ("stored by TMA" in plan(main)) == by_tma
