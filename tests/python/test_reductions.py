"""Reductions, scans and atomics."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T

TILES = [T.alloc_shared, T.alloc_fragment]


def whole(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-50, 50, shape).astype(dtype)


def reduced(run, reduce, x, start, source=T.alloc_fragment, destination=T.alloc_fragment, **options):
    @T.prim_func
    def reduction(X: T.Tensor(x.shape, x.dtype), Out: T.Tensor(start.shape, start.dtype)):
        with T.Kernel(1):
            tile = source(x.shape, x.dtype)
            out = destination(start.shape, start.dtype)
            T.copy(X, tile)
            T.copy(Out, out)
            reduce(tile, out, **options)
            T.copy(out, Out)

    result = start.copy()
    run(reduction, [], x, result)
    return result


@pytest.mark.parametrize(("source", "destination"), list(itertools.product(TILES, repeat=2)))
@pytest.mark.parametrize(("dim", "keep"), [(0, False), (1, True), (-1, False)])
def test_sums_along_any_axis(run, source, destination, dim, keep):
    x = whole((5, 12, 33), np.float32)
    want = x.sum(dim, keepdims=keep)
    assert_array_equal(reduced(run, T.reduce_sum, x, np.ones_like(want), source, destination, dim=dim), want)


@pytest.mark.parametrize("clear", [True, False])
@pytest.mark.parametrize(
    ("name", "join", "prepare"),
    [
        ("sum", np.add, np.positive),
        ("max", np.maximum, np.positive),
        ("min", np.minimum, np.positive),
        ("abssum", np.add, abs),
        ("absmax", np.maximum, abs),
        ("bitand", np.bitwise_and, np.positive),
        ("bitor", np.bitwise_or, np.positive),
        ("bitxor", np.bitwise_xor, np.positive),
    ],
)
def test_each_reduction_converts_first_and_counts_the_old_value_once(run, name, join, prepare, clear):
    x, start = whole((40, 3), np.int8) * 2, abs(whole(40, np.int32, 1))
    want = join.reduce(prepare(x.astype(np.int32)), 1)
    got = reduced(run, getattr(T, f"reduce_{name}"), x, start, clear=clear)
    assert_array_equal(got, want if clear else join(want, start))


@pytest.mark.parametrize("propagate", [False, True])
def test_maxima_skip_nan_unless_told_not_to(run, propagate):
    x = whole((4, 64), np.float16)
    x[1, 7] = x[3, 0] = np.nan
    got = reduced(run, T.reduce_max, x, np.zeros(4, np.float16), nan_propagate=propagate)
    assert_array_equal(got, x.max(1) if propagate else np.nanmax(x, 1))


def test_a_vector_reduces_to_one_element_that_every_thread_sees(run):
    @T.prim_func
    def centre(X: T.Tensor((300,), "int32"), Y: T.Tensor((300,), "int32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((300,), "int32")
            least = T.alloc_fragment((1,), "int32")
            T.copy(X, tile)
            T.reduce_min(tile, least, dim=0)
            offset = least[0]
            for i in T.Parallel(300):
                Y[i] = tile[i] - offset

    x = whole(300, np.int32)
    assert_array_equal(run(centre, [1], x), x - x.min())


@pytest.mark.parametrize("alloc", TILES)
@pytest.mark.parametrize(
    ("dim", "reverse", "in_place"), [(0, False, True), (1, False, False), (-1, True, True), (0, True, False)]
)
def test_cumsum(run, alloc, dim, reverse, in_place):
    @T.prim_func
    def scan(X: T.Tensor((19, 70), "float32"), Y: T.Tensor((19, 70), "float32")):
        with T.Kernel(1):
            tile = alloc((19, 70), "float32")
            out = tile if in_place else alloc((19, 70), "float32")
            T.copy(X, tile)
            T.cumsum(tile, None if in_place else out, dim=dim, reverse=reverse)
            T.copy(out, Y)

    x = whole((19, 70), np.float32)
    assert_array_equal(run(scan, [1], x), np.flip(np.flip(x, dim).cumsum(dim), dim) if reverse else x.cumsum(dim))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float16"])
@pytest.mark.parametrize(("name", "join"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
def test_atomics_on_regions_and_elements(run, dtype, name, join):
    atomic = getattr(T, f"atomic_{name}")

    @T.prim_func
    def gather(X: T.Tensor((3, 6, 20), dtype), Tiles: T.Tensor((5, 20), dtype), Cells: T.Tensor((4,), dtype)):
        with T.Kernel(3) as b:
            tile = T.alloc_fragment((6, 20), dtype)
            T.copy(X[b, 0, 0], tile)
            atomic(Tiles[0, 0], tile)
            for j in T.Parallel(20):
                atomic(Cells[j % 5], X[b, 0, j])

    x, tiles, cells = whole((3, 6, 20), dtype), np.ones((5, 20), dtype), np.ones(4, dtype)
    run(gather, [], x, tiles, cells)
    assert_array_equal(tiles, join(join.reduce(x[:, :5]), 1))
    assert_array_equal(cells, join(join.reduce(x[:, 0].reshape(-1, 5)), 1)[:4])


def test_every_thread_performs_an_atomic_outside_a_parallel_loop(run):
    @T.prim_func
    def tickets(Counter: T.Tensor((1,), "int32"), Region: T.Tensor((9,), "int32"), Out: T.Tensor((2, 64), "int32")):
        with T.Kernel(2, threads=64) as b:
            Out[b, T.get_thread_binding()] = T.atomic_add(Counter[0], 1, memory_order="acq_rel", return_prev=True)
            T.atomic_add(Region[2:7], 10)

    counter, region = np.zeros(1, np.int32), np.zeros(9, np.int32)
    assert_array_equal(np.sort(run(tickets, [2], counter, region), None), np.arange(128))
    assert counter[0] == 128
    assert_array_equal(region, [0, 0, 20, 20, 20, 20, 20, 0, 0])


@pytest.mark.parametrize(("atomic", "width"), [(T.atomic_addx2, 2), (T.atomic_addx4, 4)])
def test_atomics_on_consecutive_elements(run, atomic, width):
    @T.prim_func
    def add(X: T.Tensor((2, 8, 16), "float32"), Y: T.Tensor((8, 16), "float32")):
        with T.Kernel(2) as b:
            tile = T.alloc_fragment((8, 16), "float32")
            T.copy(X[b, 0, 0], tile)
            for i, j in T.Parallel(8, 16 // width):
                atomic(Y[i, j * width], tile[i, j * width])

    x, y = whole((2, 8, 16), np.float32), np.ones((8, 16), np.float32)
    run(add, [], x, y)
    assert_array_equal(y, x.sum(0) + 1)
