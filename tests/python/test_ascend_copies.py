"""Copies, fills, atomics, reductions and scans on Ascend's vector cores, run on the host implementation."""

import os
import random

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

SEEDS = range(int(os.environ.get("TILEWRIGHT_COPY_SEEDS", "4")))
TYPES = [("float32", "float16"), ("bfloat16", "float32"), ("int8", "int32"), ("int64", "int32"), ("float16", "int16")]


def on_ascend(func):
    return tw.compile(func, target="ascendc")


def assert_vectorised(kernel):
    assert "on the scalar unit" not in kernel.explain(), kernel.explain()


def expand_each(macro, cases, *operands):
    for k, case in enumerate(cases):
        macro(k, case, *operands)


def small_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-50, 50, shape).astype(dtype)


class RandomCopy:
    """A box of a tile and a box of a tensor. Some corners and lengths are only known at run time."""

    def __init__(self, rng, dtypes):
        self.kind = rng.choice(["load", "load", "load", "store", "store", "store", "both", "fill", "within"])
        self.dtype = dtypes[rng.random() < 0.25]
        self.extents = [rng.choice([1, 1, 2, 3]), rng.choice([1, 2, 5]), rng.choice([1, 3, 8, 16, 32, 37])]
        margins = [rng.choice([0, 0, 0, 1, 8]) if d else rng.choice([0, 1]) for d in range(3)]
        self.shape = [extent + margin for extent, margin in zip(self.extents, margins, strict=True)]
        self.near = [rng.choice([0, margin]) for margin in margins]
        self.far = [rng.choice([0, 1, None]) for _ in range(3)]
        self.cut = rng.choice([None, None, None, 1, 2])

    def slices(self, corner, moves, length):
        starts = [move if start is None else start for start, move in zip(corner, moves, strict=True)]
        counts = [T.min(length, n) if d == self.cut and n > 1 else n for d, n in enumerate(self.extents)]
        return tuple(slice(start, start + count) for start, count in zip(starts, counts, strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_copies_agree_with_the_cpu(seed):
    rng = random.Random(seed)
    dtypes = TYPES[seed % len(TYPES)]
    cases = [RandomCopy(rng, dtypes) for _ in range(8)]
    dynamic = seed % 3 != 0
    shape = (4, T.symbolic("rows"), T.symbolic("columns")) if dynamic else (4, 6, 40)
    strides = (T.symbolic("a"), T.symbolic("b"), T.symbolic("c") if seed % 3 == 2 else 1) if dynamic else (240, 40, 1)
    largest = (len(cases), 4, 13, 45)

    @T.macro
    def run_case(k, case, X, Y, Tiles, moves, length):
        tile = T.alloc_shared(case.shape, case.dtype)
        near, far = case.slices(case.near, moves, length), case.slices(case.far, moves, length)
        T.copy(Tiles[k, 0, 0, 0], tile)
        if case.kind == "load":
            T.copy(X[far], tile[near])
        elif case.kind == "store":
            T.copy(tile[near], Y[(k, *far)])
        elif case.kind == "both":
            T.copy(X[far], Y[(k, *near)])
        elif case.kind == "fill":
            T.fill(tile[near], 3)
            T.fill(Y[(k, *far)], 5)
        else:
            T.copy(tile[near], tile[case.slices([0, 0, 0], moves, length)])
        T.copy(tile, Tiles[k, 0, 0, 0])

    @T.prim_func
    def copies(
        X: T.StridedTensor(shape, strides, dtypes[0]),
        Y: T.StridedTensor((len(cases), *shape), (4096, *strides), dtypes[0]),
        Tiles: T.Tensor(largest, dtypes[0]),
        p: T.int32,
        q: T.int32,
        r: T.int32,
        length: T.int32,
    ):
        with T.Kernel(1):
            T.annotate_safe_value({X: seed % 2 * 7})
            expand_each(run_case, cases, X, Y, Tiles, (p, q, r), length)

    kernels = [on_ascend(copies), tw.compile(copies, target="cpu")]
    for _ in range(12):
        rows, columns = (rng.randint(1, 7), rng.choice([1, 7, 16, 33, 40])) if dynamic else shape[1:]
        step = rng.choice([1, 2]) if seed % 3 == 2 else 1
        pitch = columns * step + rng.choice([0, 3]) * dynamic
        scalars = [
            rng.randint(-2, 4),
            rng.randint(-3, 6),
            rng.choice([-40, -9, -1, 0, 0, 5, 8, 30]),
            rng.randint(0, 40),
        ]
        results = []
        for kernel in kernels:
            memory, tiles = small_numbers((len(cases) + 1, 4096), dtypes[0]), small_numbers(largest, dtypes[0], 1)
            steps = np.array([4096, rows * pitch, pitch, step]) * memory.itemsize
            tensors = np.lib.stride_tricks.as_strided(memory, (len(memory), 4, rows, columns), steps)
            kernel(tensors[-1], tensors[:-1], tiles, *scalars)
            results.append((memory, tiles))
        for k, case in enumerate(cases):
            for ours, theirs in zip(*results, strict=True):
                np.testing.assert_array_equal(ours[k], theirs[k], f"{vars(case)} {rows} {columns} {step} {scalars}")


def test_a_ragged_tile_takes_one_call_each_way():
    rows = T.symbolic("rows")

    @T.prim_func
    def move(X: T.Tensor((rows, 50), "float16"), Y: T.Tensor((rows, 50), "float16")):
        with T.Kernel(T.ceildiv(rows, 8), 2) as (i, j):
            tile = T.alloc_shared((8, 32), "float16")
            T.copy(X[i * 8, j * 32], tile)
            T.copy(tile, Y[i * 8, j * 32])

    kernel = on_ascend(move)
    assert kernel.get_kernel_source().count("DataCopyPad(") == 2
    assert_vectorised(kernel)
    for count in (0, 1, 19):
        x, y = small_numbers((count, 50), "float16"), np.zeros((count, 50), "float16")
        kernel(x, y)
        np.testing.assert_array_equal(y, x)


def test_copies_past_the_limits_of_one_call():
    pitch = T.symbolic("pitch")

    @T.prim_func
    def move(X: T.StridedTensor((4200, 3), (pitch, 1), "float32"), Y: T.Tensor((4200, 4), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((4200, 3), "float32")
            T.fill(Y, 2)
            T.copy(X, tile)
            T.copy(tile, Y[:, 0:3])
            T.copy(X[0:700, 1], Y[100:800, 3])

    kernel = on_ascend(move)
    for step in (5, 1, 0):
        x = np.lib.stride_tricks.as_strided(small_numbers(21000, "float32"), (4200, 3), (4 * step, 4))
        y, expected = np.zeros((4200, 4), "float32"), np.full((4200, 4), 2, "float32")
        expected[:, :3], expected[100:800, 3] = x, x[:700, 1]
        kernel(x, y)
        np.testing.assert_array_equal(y, expected)


def test_copies_go_in_pieces_when_their_temporaries_would_not_fit():
    @T.prim_func
    def narrow(
        X: T.Tensor((50, 1000), "float32"), Y: T.Tensor((50, 1000), "float16"), Z: T.Tensor((50, 1000), "float32")
    ):
        with T.Kernel(1):
            tile = T.alloc_shared((50, 1000), "float16")
            T.copy(X, tile)
            T.copy(tile, Y)
            T.copy(X, Z)

    x = small_numbers((50, 1000), "float32")
    y, z = np.zeros_like(x, "float16"), np.zeros_like(x)
    on_ascend(narrow)(x, y, z)
    np.testing.assert_array_equal([y, z], [x, x])


def test_atomics_on_tiles():
    @T.prim_func
    def gather(X: T.Tensor((6, 5, 20), "float32"), Y: T.Tensor((3, 5, 20), "float32"), Z: T.Tensor((25,), "int32")):
        with T.Kernel(6, 2, threads=1) as (b, half):
            tile = T.alloc_shared((8, 16), "float32")
            T.copy(X[b, 0, half * 16], tile)
            T.atomic_add(Y[0, 0, half * 16], tile)
            T.atomic_max(Y[1, 0, half * 16], tile)
            for i, j in T.Parallel(8, 16):
                T.atomic_min(Y[2, i, half * 16 + j], tile[i, j] * 2)
            T.atomic_min(Z[20], b - 9)
            for i, j in T.Parallel(8, 4):
                T.atomic_add(Z[21 + j], tile[i, j])
            T.atomic_add(Z[half * 16 : T.min(half * 16 + 16, 20)], tile[0, :])

    x, y, z = small_numbers((6, 5, 20), "float32"), np.ones((3, 5, 20), "float32"), np.ones(25, "int32")
    kernel = on_ascend(gather)
    kernel(x, y, z)
    np.testing.assert_array_equal(y, [x.sum(0) + 1, x.max(0).clip(min=1), (2 * x.min(0)).clip(max=1)])
    np.testing.assert_array_equal(z, [*x[:, 0].sum(0) + 1, -9, *(x[..., :4] + x[..., 16:]).sum((0, 1)) + 1])
    assert_vectorised(kernel)


REDUCTIONS = {
    "sum": lambda x, axis: x.sum(axis),
    "max": lambda x, axis: np.fmax.reduce(x, axis, initial=-np.inf),
    "min": lambda x, axis: np.fmin.reduce(x, axis, initial=np.inf),
    "abssum": lambda x, axis: abs(x).sum(axis),
    "absmax": lambda x, axis: np.fmax.reduce(abs(x), axis, initial=-np.inf),
}
JOINS = {"sum": np.add, "max": np.fmax, "min": np.fmin, "abssum": np.add, "absmax": np.fmax}


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [
        ("float32", [((5, 200), 1), ((300, 7), 1), ((7, 21), 0), ((1, 1000), 1), ((2, 3, 65), 2)]),
        ("float32", [((3, 5, 9), 1), ((4, 64), 1), ((6, 1), 1), ((9, 1), 0), ((3, 129), 1)]),
        ("float16", [((3, 300), 1), ((40, 5), 0), ((3, 20), 1), ((2, 128), 1), ((4, 2, 3), 0)]),
        ("bfloat16", [((3, 300), 1), ((40, 5), 0)]),
        ("int32", [((5, 77), 1), ((9, 11), 0), ((3, 5), 1), ((1, 40), 1), ((2, 3, 16), 2)]),
    ],
)
def test_reductions(dtype, shapes):
    cases = [(name, *shapes[k % len(shapes)], k % 3 != 1) for k, name in enumerate(REDUCTIONS)]
    cases += [("sum", shape, axis, True) for shape, axis in shapes[1:3]]
    box = tuple(map(max, zip(*((1,) * (3 - len(shape)) + shape for shape, _ in shapes), strict=True)))

    @T.macro
    def run_case(k, case, X, Y):
        name, shape, axis, clear = case
        tile = T.alloc_fragment(shape, dtype)
        out = T.alloc_fragment(shape[:axis] + shape[axis + 1 :], dtype)
        T.copy(X[k, 0, 0, 0], tile)
        T.fill(out, 9)
        getattr(T, f"reduce_{name}")(tile, out, dim=axis, clear=clear)
        T.copy(out, Y[k, 0, 0])

    @T.prim_func
    def reduce(X: T.Tensor((len(cases), *box), dtype), Y: T.Tensor((len(cases), 4, 300), dtype)):
        with T.Kernel(1):
            expand_each(run_case, cases, X, Y)

    x, y = small_numbers((len(cases), *box), dtype), np.zeros((len(cases), 4, 300), dtype)
    if dtype != "int32":
        x[[1, 2, 4], 0, ::2, ::3] = np.nan
    kernel = on_ascend(reduce)
    kernel(x, y)
    for k, (name, shape, axis, clear) in enumerate(cases):
        tile = x[k][(0,) * (3 - len(shape)) + tuple(map(slice, shape))].astype(np.float64)
        expected = REDUCTIONS[name](tile, axis)
        expected = expected if clear else JOINS[name](expected, 9)
        actual = y[k][(0,) * (2 - expected.ndim) + tuple(map(slice, expected.shape))]
        np.testing.assert_array_equal(actual, expected.astype(dtype), f"{name} {shape} {axis}")
    assert_vectorised(kernel)


def test_scans_and_cut_reductions():
    @T.macro
    def run_case(k, case, tile, out, Y):
        T.cumsum(tile, out, dim=case[0], reverse=case[1])
        T.copy(out, Y[k, 0, 0])

    @T.prim_func
    def scans(X: T.Tensor((6, 45), "float32"), Y: T.Tensor((6, 6, 45), "float32"), n: T.int32):
        with T.Kernel(1, is_npu=True, threads=1):
            tile = T.alloc_ub((6, 45), "float32")
            out = T.alloc_ub((6, 45), "float32")
            peaks = T.alloc_ub((6,), "float32")
            T.copy(X, tile)
            expand_each(run_case, [(0, False), (0, True), (1, False), (1, True)], tile, out, Y)
            T.reduce_max(tile, peaks, dim=-1, real_shape=[6, n])
            T.copy(peaks, Y[4, 0, 0])
            T.copy(tile, out)
            out[2, 40] = T.infinity("float32") * 0
            T.reduce_min(out, peaks, dim=-1, nan_propagate=True)
            T.copy(peaks, Y[4, 1, 0])
            T.cumsum(tile, dim=1)
            T.copy(tile, Y[5, 0, 0])

    x, y = small_numbers((6, 45), "float32"), np.zeros((6, 6, 45), "float32")
    on_ascend(scans)(x, y, 11)
    np.testing.assert_array_equal(y[0], x.cumsum(0))
    np.testing.assert_array_equal(y[1], x[::-1].cumsum(0)[::-1])
    np.testing.assert_array_equal(y[[2, 5]], [x.cumsum(1)] * 2)
    np.testing.assert_array_equal(y[3], x[:, ::-1].cumsum(1)[:, ::-1])
    np.testing.assert_array_equal(y[4, 0, :6], x[:, :11].max(1))
    np.testing.assert_array_equal(y[4, 1, :6], np.where(np.arange(6) == 2, np.nan, x.min(1)))


@pytest.mark.parametrize(("dtype", "width", "tile_width"), [("float16", 300, 300), ("float32", 1000, 1024)])
def test_rms_norm_and_softmax(dtype, width, tile_width):
    rows = T.symbolic("rows")
    tensor = T.Tensor((rows, width), dtype)

    @T.prim_func
    def rowwise(X: tensor, W: T.Tensor((width,), dtype), Normed: tensor, Soft: tensor):
        with T.Kernel(T.ceildiv(rows, 4), threads=128) as b:
            x = T.alloc_fragment((4, tile_width), "float32")
            work = T.alloc_fragment((4, tile_width), "float32")
            total = T.alloc_fragment((4,), "float32")
            peak = T.alloc_fragment((4,), "float32")
            T.copy(X[b * 4, 0], x)
            for i, j in T.Parallel(4, tile_width):
                work[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(work, total, dim=1)
            for i, j in T.Parallel(4, tile_width):
                Normed[b * 4 + i, j] = x[i, j] * T.rsqrt(total[i] / width + 1e-6) * W[j]
            for i, j in T.Parallel(4, tile_width):
                x[i, j] = T.if_then_else(j < width, x[i, j], -T.infinity("float32"))
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(4, tile_width):
                work[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(work, total, dim=1)
            for i, j in T.Parallel(4, tile_width):
                work[i, j] /= total[i]
            T.copy(work, Soft[b * 4, 0])

    kernel = on_ascend(rowwise)
    assert_vectorised(kernel)
    assert "GetValue" not in kernel.get_kernel_source()
    rng = np.random.default_rng(0)
    tolerance = {"rtol": 1e-3, "atol": 1e-6} if dtype == "float16" else {"rtol": 1e-5}
    for count in (0, 1, 10):
        x, w = rng.normal(size=(count, width)).astype(dtype), rng.normal(size=width).astype(dtype)
        normed, soft = np.zeros_like(x), np.zeros_like(x)
        kernel(x, w, normed, soft)
        x = x.astype(np.float64)
        np.testing.assert_allclose(normed, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w, **tolerance)
        np.testing.assert_allclose(soft, np.exp(x) / np.exp(x).sum(1, keepdims=True), **tolerance)
