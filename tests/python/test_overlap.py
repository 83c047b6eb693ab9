"""Products overlap scalar work, masks leave whole tiles alone and atomics go in bulk, all without changing a result."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T
from test_gpu_plans import FLOAT, HALF, gemm, integers, plan, product

ROWS, STEP = 128, 64


def chain(length, steps_of, mask_first=False, scope=T.alloc_fragment, reuse_keys=False):
    """Two products with a row reduction and a causal mask between them, on whole numbers."""

    @T.prim_func
    def main(
        Q: T.Tensor((length, 64), HALF),
        K: T.Tensor((length, 64), HALF),
        V: T.Tensor((length, 64), HALF),
        Out: T.Tensor((length, 64), FLOAT),
    ):
        with T.Kernel(T.ceildiv(length, ROWS), threads=256) as m:
            q = T.alloc_shared((ROWS, 64), HALF)
            k = T.alloc_shared((STEP, 64), HALF)
            v = k if reuse_keys else T.alloc_shared((STEP, 64), HALF)
            scores = T.alloc_fragment((ROWS, STEP), FLOAT)
            weights = scope((ROWS, STEP), HALF)
            peak = T.alloc_fragment((ROWS,), FLOAT)
            out = T.alloc_fragment((ROWS, 64), FLOAT)
            T.copy(Q[m * ROWS, 0], q)
            T.clear(out)
            for n in T.Pipelined(steps_of(m), num_stages=2):
                T.copy(K[n * STEP, 0], k)
                if mask_first:
                    for i, j in T.Parallel(ROWS, STEP):
                        scores[i, j] = T.if_then_else(n * STEP + j <= m * ROWS + i, 0, -T.infinity(FLOAT))
                T.gemm(q, k, scores, transpose_B=True, clear_accum=not mask_first)
                if not mask_first:
                    for i, j in T.Parallel(ROWS, STEP):
                        if n * STEP + j > m * ROWS + i:
                            scores[i, j] = -T.infinity(FLOAT)
                T.reduce_max(scores, peak, dim=1)
                for i, j in T.Parallel(ROWS, STEP):
                    scores[i, j] = T.max(scores[i, j] - T.max(peak[i], 0) + 9, 0)
                T.copy(scores, weights)
                for i, j in T.Parallel(ROWS, 64):
                    out[i, j] = -out[i, j]
                if not reuse_keys:
                    T.copy(V[n * STEP, 0], v)
                T.gemm(weights, v, out)
            T.copy(out, Out[m * ROWS, 0])

    return main


def check_chain(run, func, length, steps_of, reuse_keys=False):
    q, k, v = np.moveaxis(integers(length, 3, 64), 1, 0).copy()
    want = np.zeros((length, 64), FLOAT)
    for row in range(0, length, ROWS):
        rows = slice(row, row + ROWS)
        for column in range(0, steps_of(row // ROWS) * STEP, STEP):
            columns = slice(column, column + STEP)
            seen = np.arange(length)[columns] <= np.arange(length)[rows, None]
            scores = np.where(seen, product(q[rows], k[columns].T), -np.inf)
            weights = np.maximum(scores - scores.max(1, keepdims=True, initial=0) + 9, 0)
            want[rows] = product(weights, (k if reuse_keys else v)[columns]) - want[rows]
    assert_array_equal(run(func, [3], q, k, v), want)


@pytest.mark.parametrize("steps_of", [lambda m: 2 * m + 2, lambda m: m, lambda m: 3], ids=["causal", "from 0", "even"])
@pytest.mark.parametrize("mask_first", [False, True])
def test_last_product_runs_under_the_next_step(run, steps_of, mask_first):
    func = chain(384, steps_of, mask_first)
    assert "issued one step late" in plan(func)
    check_chain(run, func, 384, steps_of)


@pytest.mark.parametrize("take_turns", [True, False])
def test_warpgroups_take_turns_only_when_allowed(take_turns):
    notes = plan(chain(512, lambda m: m), pass_configs={"tw.take_turns": take_turns})
    assert ("take turns" in notes) == take_turns


def test_warpgroups_that_wait_between_their_products_take_no_turns():
    assert "take turns" not in plan(chain(512, lambda m: 3, reuse_keys=True))


def test_late_product_may_read_shared_memory(run):
    func = chain(256, lambda m: 4, scope=T.alloc_shared)
    assert "issued one step late" in plan(func)
    check_chain(run, func, 256, lambda m: 4)


def test_tile_that_feeds_both_products_keeps_their_order(run):
    func = chain(256, lambda m: 4, reuse_keys=True)
    assert "does not overlap" in plan(func)
    check_chain(run, func, 256, lambda m: 4, reuse_keys=True)


@pytest.mark.parametrize("length", [128, 512, 640])
def test_growing_tiles_are_taken_in_pairs_and_each_only_once(run, length):
    func = chain(T.dynamic("length"), lambda m: 2 * m + 2)
    assert "in pairs from both ends" in plan(func)
    check_chain(run, func, length, lambda m: 2 * m + 2)


@pytest.mark.parametrize("start", [0, 31, 32, -5, 2**31 - 20, -(2**31) + 3])
def test_mask_is_skipped_only_where_every_element_passes_it(run, start):
    @T.prim_func
    def masked(X: T.Tensor((8, 32), FLOAT), Out: T.Tensor((8, 32), FLOAT), first: T.int32, limit: T.int32):
        with T.Kernel(1):
            x = T.alloc_fragment((8, 32), FLOAT)
            T.copy(X, x)
            for i, j in T.Parallel(8, 32):
                x[i, j] = T.if_then_else(first + j - i < limit, x[i, j], -7)
            T.copy(x, Out)

    x = integers(8, 32, dtype=FLOAT)
    positions = (start + np.arange(32) - np.arange(8)[:, None]).astype(np.int32)
    kernel = run.compile(masked, [1])
    for limit in (63, 62, 0, 2**31 - 1):
        assert_array_equal(run.call(kernel, x, start, limit), np.where(positions < limit, x, -7))


@pytest.mark.parametrize(("columns", "how"), [(136, "cp.reduce.async.bulk"), (134, "red.")])
def test_accumulator_is_added_in_bulk_or_in_vectors(run, columns, how):
    def add_tile(c, C, row, column):
        T.atomic_add(C[row, column], c)

    func = gemm(100, columns, 128, finish=add_tile)
    assert how in tw.lower(func, {"kind": "cuda", "arch": "sm_90a"}).kernel_source
    a, b, c = integers(100, 128), integers(128, columns), integers(100, columns, dtype=FLOAT)
    want = c + product(a, b)
    run(func, [], a, b, c)
    assert_array_equal(c, want)


def test_mask_written_before_a_product_gives_the_same_code_as_one_added_after_it():
    def products(mask_first):
        source = tw.compile(chain(512, lambda m: m, mask_first), target={"kind": "sim", "arch": "sm_90a"})
        return re.findall(r"accumulate\w* = \w+|wgmma\.wait_group\S+ \d", source.get_kernel_source())

    assert products(mask_first=True) == products(mask_first=False) != []


@pytest.mark.parametrize("changes_flags", [False, True])
def test_mask_keeps_its_values_wherever_it_is_added(run, changes_flags):
    @T.prim_func
    def main(A: T.Tensor((64, 64), HALF), Flags: T.Tensor((64,), "int32"), Out: T.Tensor((64, 64), FLOAT)):
        with T.Kernel(1):
            a = T.alloc_shared((64, 64), HALF)
            flags = T.alloc_shared((64,), "int32")
            sums = T.alloc_fragment((64, 64), FLOAT)
            T.copy(Flags, flags)
            for i, j in T.Parallel(64, 64):
                if flags[j] > 0:
                    sums[i, j] = T.if_then_else(j <= i, 0, -T.infinity(FLOAT))
                else:
                    sums[i, j] = 5
            if changes_flags:
                T.clear(flags)
            T.copy(A, a)
            T.gemm(a, a, sums)
            T.copy(sums, Out)

    a, flags = integers(64, 64), np.arange(64, dtype=np.int32) % 3
    mask = np.where(flags > 0, np.where(np.tri(64), 0, -np.inf), 5)
    assert_array_equal(run(main, [2], a, flags), product(a, a) + mask)


def test_scalar_work_stays_ahead_of_the_wait_that_it_hides():
    source = tw.lower(chain(256, lambda m: 4), {"kind": "cuda", "arch": "sm_90a"}).kernel_source
    assert re.search(r"bra.uni again.*\n.*wgmma.wait_group.sync.aligned 0", source)


def test_shared_operand_that_threads_write_gets_one_fence():
    func = chain(256, lambda m: 4, scope=T.alloc_shared, reuse_keys=True)
    source = tw.lower(func, {"kind": "cuda", "arch": "sm_90a"}).kernel_source
    assert len(re.findall(r"fence.proxy.async.*\n.*bar.sync", source)) == 1
