"""T.copy and its relatives, element access, views and annotations."""

import itertools
import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


TILES = [T.alloc_shared, T.alloc_fragment]


@pytest.mark.parametrize(("first", "second"), list(itertools.product([*TILES, T.alloc_local], repeat=2)))
def test_any_two_scopes_may_be_paired_and_values_convert(run, first, second):
    @T.prim_func
    def chain(X: T.Tensor((6, 10), "float32"), Y: T.Tensor((6, 10), "float16")):
        with T.Kernel(1, threads=32):
            a = first((6, 10), "int32")
            b = second((6, 10), "float32")
            T.copy(X, a)
            T.copy(a, b)
            T.copy(b, Y)

    x = counting(6, 10) / 4
    assert_array_equal(run(chain, [1], x), np.trunc(x))


@pytest.mark.parametrize("alloc", TILES)
def test_points_span_the_last_axes_and_slices_any(run, alloc):
    @T.prim_func
    def pick(
        X: T.Tensor((2, 8, 5, 16), "float32"),
        Last: T.Tensor((4, 16), "float32"),
        Apart: T.Tensor((4, 1, 16), "float32"),
    ):
        with T.Kernel(1):
            tile = alloc((4, 16), "float32")
            T.copy(X[1, 3, 1, 0], tile)
            T.copy(tile, Last)
            rows = X[1, 2:6, 3, :]
            T.copy(rows, tile)
            T.copy(tile, Apart[:, 0, :])
            T.copy(X[0, 0, 0, 5], Apart[3, 0, 15])

    x = counting(2, 8, 5, 16)
    last, apart = run(pick, [1, 2], x)
    want = x[1, 2:6, 3].copy()
    want[3, 15] = x[0, 0, 0, 5]
    assert_array_equal(last, x[1, 3, 1:5])
    assert_array_equal(apart[:, 0], want)


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("safe", [None, -7])
def test_reads_outside_on_either_side_give_the_safe_value(run, blocks, safe):
    @T.prim_func
    def halo(
        X: T.Tensor((blocks * 8,), "float32"),
        Tiles: T.Tensor((blocks, 12), "float32"),
        Left: T.Tensor((blocks,), "float32"),
    ):
        with T.Kernel(blocks) as b:
            if safe is not None:
                T.annotate_safe_value({X: safe})
            tile = T.alloc_shared((12,), "float32")
            T.copy(X[b * 8 - 2], tile)
            T.copy(tile, Tiles[b, 0])
            Left[b] = X[b * 8 - 1]

    x = counting(blocks * 8)
    padded = np.pad(x, 2, constant_values=safe or 0)
    tiles, left = run(halo, [1, 2], x)
    assert_array_equal(tiles, [padded[b * 8 : b * 8 + 12] for b in range(blocks)])
    assert_array_equal(left, padded[1:-3:8])


def test_only_provably_negative_indices_count_from_the_end(run):
    @T.prim_func
    def ends(X: T.Tensor((8,), "float32"), Ids: T.Tensor((4,), "int32"), Out: T.Tensor((4, 4), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                Out[0, i] = X[-1 - i]
                Out[1, i] = X[Ids[i]]
                Out[-2, i] = X[-1] + X[8]
            T.copy(X[-5:-1], Out[3, :])

    got = run(ends, [2], counting(8), np.array([2, -1, 8, 0], np.int32))
    assert_array_equal(got, [[8, 7, 6, 5], [3, 0, 0, 1], [8, 8, 8, 8], [4, 5, 6, 7]])


@pytest.mark.parametrize("alloc", TILES)
@pytest.mark.parametrize("end", [0, 3, 9, 11, 30])
def test_the_end_of_a_slice_is_a_mask(run, alloc, end):
    @T.prim_func
    def masked(
        X: T.Tensor((20, 8), "float32"), n: T.int32, Tile: T.Tensor((8, 8), "float32"), Y: T.Tensor((20, 8), "float32")
    ):
        with T.Kernel(1):
            tile = alloc((8, 8), "float32")
            T.copy(X[3:n, :], tile)
            T.copy(tile, Tile)
            T.fill(tile, 5)
            T.copy(tile, Y[3:n, :])

    x, y, count = counting(20, 8), np.zeros((20, 8), np.float32), np.clip(end - 3, 0, 8)
    tile = run(masked, [2], x, end, y)
    assert_array_equal(tile, np.vstack([x[3 : 3 + count], np.zeros((8 - count, 8))]))
    assert_array_equal(y, np.pad(np.full((count, 8), 5), [(3, 17 - count), (0, 0)]))


@pytest.mark.parametrize("alloc", TILES)
@pytest.mark.parametrize("count", [0, 5, 16])
def test_slices_of_tiles_may_have_run_time_lengths(run, alloc, count):
    @T.prim_func
    def prefixes(X: T.Tensor((32,), "float32"), n: T.int32, Y: T.Tensor((3, 32), "float32")):
        with T.Kernel(1):
            tile = alloc((16,), "float32")
            T.fill(tile, -1)
            T.copy(X[2], tile[:n])
            T.copy(tile, Y[0, 0])
            T.copy(tile[:n], Y[1, 4:30])
            T.clear(tile[n:])
            T.copy(tile, Y[2, 0])

    x, y, want = counting(32), np.full((3, 32), 9, np.float32), np.full((3, 32), 9)
    want[0, :16], want[2, :16] = -1, 0
    want[0, :count] = want[1, 4 : 4 + count] = want[2, :count] = x[2 : 2 + count]
    run(prefixes, [], x, count, y)
    assert_array_equal(y, want)


def test_global_copies_and_fills_of_run_time_extents(run):
    m, n = T.dynamic("m n")

    @T.prim_func
    def whole(X: T.Tensor((m, n), "float32"), Y: T.Tensor((m + 2, n), "int32")):
        with T.Kernel(1):
            T.fill(Y, 7)
            T.copy(X, Y[1, 0])
            T.copy(Y[1, :], Y[0, :])

    x = counting(5, 37)
    assert_array_equal(run(whole, [1], x), np.vstack([x[0], x, np.full(37, 7)]))


@pytest.mark.parametrize("alloc", [*TILES, T.alloc_local])
def test_overlapping_copy_reads_before_it_writes(run, alloc):
    @T.prim_func
    def shift(X: T.Tensor((300,), "float32"), Y: T.Tensor((300,), "float32")):
        with T.Kernel(1, threads=32):
            tile = alloc((300,), "float32")
            T.copy(X, tile)
            T.copy(tile[0:297], tile[3:300])
            T.copy(tile, Y)

    x = counting(300)
    assert_array_equal(run(shift, [1], x), np.concatenate([x[:3], x[:297]]))


def test_a_named_slice_keeps_the_position_that_it_was_given(run):
    @T.prim_func
    def moved(Start: T.Tensor((1,), "int32"), X: T.Tensor((16,), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            window = X[Start[0] : Start[0] + 4]
            T.clear(Start)
            T.copy(window, Y)

    assert_array_equal(run(moved, [2], np.array([6], np.int32), counting(16)), [7, 8, 9, 10])


def test_a_fragment_inside_a_parallel_loop_is_that_iterations_own(run):
    @T.prim_func
    def row_sums(X: T.Tensor((50, 4), "float32"), Y: T.Tensor((50,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(50):
                row = T.alloc_fragment((4,), "float32")
                T.copy(X[i, 0], row)
                T.clear(row[1:2])
                Y[i] = row[0] + row[1] + row[2] + row[3]

    x = counting(50, 4)
    assert_array_equal(run(row_sums, [1], x), x[:, [0, 2, 3]].sum(1))


@pytest.mark.parametrize("alloc", TILES)
def test_transpose(run, alloc):
    @T.prim_func
    def flips(
        X: T.Tensor((2, 12, 20), "float32"), Y: T.Tensor((2, 20, 12), "float32"), Z: T.Tensor((12, 12), "float32")
    ):
        with T.Kernel(1, threads=64):
            tile = alloc((2, 12, 20), "float32")
            square = alloc((12, 12), "float32")
            T.copy(X, tile)
            T.transpose(tile, Y)
            T.copy(X[1, 0, 0], square)
            T.transpose(square, square)
            T.copy(square, Z)

    x = counting(2, 12, 20)
    y, z = run(flips, [1, 2], x)
    assert_array_equal(y, x.mT)
    assert_array_equal(z, x[1, :, :12].T)


@pytest.mark.parametrize(("size", "stride", "dilation", "pad"), [(3, 1, 1, 1), (3, 2, 2, 1), (2, 3, 1, 0)])
def test_im2col(run, size, stride, dilation, pad):
    image = counting(2, 7, 9, 3)
    reach = dilation * (size - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, [(0, 0), (pad, pad), (pad, pad), (0, 0)]), (reach, reach), (1, 2)
    )
    patches = np.moveaxis(windows[:, ::stride, ::stride, :, ::dilation, ::dilation], 3, 5).reshape(-1, size * size * 3)
    rows, columns = (T.ceildiv(extent, 16) for extent in patches.shape)

    @T.prim_func
    def unfold(Image: T.Tensor(image.shape, "float32"), Out: T.Tensor((rows * 16, columns * 16), "float32")):
        with T.Kernel(rows, columns) as (r, c):
            tile = T.alloc_shared((16, 16), "float32")
            T.im2col(Image, tile, r, c, size, stride, dilation, pad)
            T.copy(tile, Out[r * 16, c * 16])

    assert_array_equal(run(unfold, [1], image), np.pad(patches, [(0, -extent % 16) for extent in patches.shape]))


@pytest.mark.parametrize("alloc", [*TILES, T.alloc_local])
def test_views_of_tiles_share_storage(run, alloc):
    @T.prim_func
    def viewed(X: T.Tensor((4, 8), "float32"), Flat: T.Tensor((32,), "float32"), Bits: T.Tensor((4, 8), "int32")):
        with T.Kernel(1, threads=32):
            tile = alloc((4, 8), "float32")
            flat = T.reshape(tile, (32,))
            T.copy(X, tile)
            T.fill(flat[6:10], 0.5)
            T.copy(flat, Flat)
            T.copy(T.view(tile, dtype="int32"), Bits)

    want = counting(32)
    want[6:10] = 0.5
    flat, bits = run(viewed, [1, 2], counting(4, 8))
    assert_array_equal(flat, want)
    assert_array_equal(bits, want.view(np.int32).reshape(4, 8))


def test_views_of_global_tensors(run):
    n = T.dynamic("n")

    @T.prim_func
    def viewed(X: T.Tensor((n, 6), "int32"), Flat: T.Tensor((n * 6,), "int32"), Bytes: T.Tensor((n, 24), "uint8")):
        alias = T.Tensor((6 * n,), "int32", X.data)
        with T.Kernel(1):
            T.copy(alias, Flat)
            T.copy(T.view(X, dtype="uint8"), Bytes)

    x = counting(5, 6, dtype=np.int32) * 1001
    flat, as_bytes = run(viewed, [1, 2], x)
    assert_array_equal(flat, x.ravel())
    assert_array_equal(as_bytes, x.view(np.uint8))


def test_strided_tensors(run):
    m, pitch = T.dynamic("m, pitch")

    @T.prim_func
    def gather(X: T.StridedTensor((m, 8), (pitch, 2), "float32"), Y: T.StridedTensor((m, 8), (1, m), "float32")):
        with T.Kernel(T.ceildiv(m, 4)) as b:
            tile = T.alloc_shared((4, 8), "float32")
            T.copy(X[b * 4, 0], tile)
            T.copy(tile, Y[b * 4, 0])

    x, y = counting(7, 21)[:, 1:17:2], np.zeros((8, 7), np.float32).T
    run(gather, [], x, y)
    assert_array_equal(y, x)


def test_tensors_over_pointers(run):
    if run.is_emulated:
        pytest.skip("the emulator has only the tensors' memory")

    @T.prim_func
    def doubled(source: T.ptr, target: T.ptr, n: T.int32):
        X = T.make_tensor(source, (n, 4), "float32", strides=(8, 1))
        with T.Kernel(n) as b:
            Y = T.make_tensor(target + b * 16, (3,), "float32")
            for j in T.Parallel(4):
                Y[j] = X[b, j] * 2

    x, y = counting(5, 8), np.zeros((5, 4), np.float32)
    run(doubled, [], x, y, 5)
    assert_array_equal(y, x[:, :4] * [2, 2, 2, 0])


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_layout_moves_a_global_tensors_elements(run, dynamic):
    m = T.dynamic("m") if dynamic else 16

    def blocked(tensor):
        return T.Layout(tensor.shape, lambda i, j: [i // 4, j // 2, i % 4, j % 2])

    @T.prim_func
    def there_and_back(
        X: T.Tensor((m, 6), "float32"), Stored: T.Tensor((m, 6), "float32"), Y: T.Tensor((m, 6), "float32")
    ):
        with T.Kernel(T.ceildiv(m, 8)) as b:
            tile = T.alloc_shared((8, 6), "float32")
            T.annotate_layout({Stored: blocked(Stored), tile: blocked(tile)})
            T.copy(X[b * 8, 0], tile)
            T.copy(tile, Stored[b * 8, 0])
            T.atomic_add(Stored[b * 8, 0], tile)
        with T.Kernel(1):
            T.annotate_layout({Stored: blocked(Stored)})
            for i, j in T.Parallel(m, 6):
                Y[i, j] = Stored[i, j]

    x = counting(16, 6)
    stored, y = run(there_and_back, [1, 2], x)
    assert_array_equal(stored, 2 * x.reshape(4, 4, 3, 2).transpose(0, 2, 1, 3).reshape(16, 6))
    assert_array_equal(y, 2 * x)


def test_a_view_that_fits_only_some_dynamic_sizes_is_checked_at_run_time(run):
    n = T.dynamic("n")

    @T.prim_func
    def last_row(X: T.Tensor((n,), "float32"), Y: T.Tensor((4,), "float32")):
        rows = T.reshape(X, (T.ceildiv(n, 4), 4))
        with T.Kernel(1):
            T.copy(rows[-1, :], Y)

    assert_array_equal(run(last_row, [1], counting(12)), [9, 10, 11, 12])
    if run.kind != "cuda":  # There a failed assertion ends the process's CUDA context.
        with pytest.raises((tw.DeviceError, tw.SimulationError), match="as many bits"):
            run(last_row, [1], counting(10))


@pytest.mark.parametrize("dynamic", [False, True])
def test_tensor_of_more_than_2_to_the_31_elements(run, dynamic):
    """Only the pages that are touched take memory."""
    if run.is_emulated:
        pytest.skip("too large to copy to the emulator")
    rows, columns = 70_000, 65_537
    shape = T.dynamic("m, n") if dynamic else (rows, columns)

    @T.prim_func
    def bump_corner(X: T.Tensor(shape, "uint8"), Rows: T.Tensor((3,), "int32")):
        with T.Kernel(3) as b:
            row = Rows[b]
            tile = T.alloc_shared((4, 100), "uint8")
            T.copy(X[row, columns - 90], tile)
            for i, j in T.Parallel(4, 100):
                X[row + i, columns - 90 + j] = tile[i, j] + 1

    x = np.frombuffer(mmap.mmap(-1, rows * columns), np.uint8).reshape(rows, columns)
    starts = np.array([32_766, 65_534, rows - 2], np.int32)
    for row in starts:
        x[row : row + 4, -90:] = 6
    run(bump_corner, [], x, starts)
    for row in starts:
        assert_array_equal(x[row : row + 4, -90:], 7)
        assert not x[row : row + 4, :-90].any()


def test_empty_tensor_is_never_touched(run):
    n = T.dynamic("n")

    @T.prim_func
    def padded(X: T.Tensor((n,), "float32"), Out: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(64):
                Out[i] = X[i] + X[n - 1] + 1.0
            for i in T.Parallel(n):
                X[i] = 0.0

    assert_array_equal(run(padded, [1], np.empty(0, np.float32)), 1)
