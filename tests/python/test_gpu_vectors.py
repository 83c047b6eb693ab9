"""Pairs of 16-bit floats and wide accesses are used where they may be, and change no result."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T


def cuda_source(func):
    return tw.lower(func, target="cuda -arch=sm_90a").kernel_source


def unpacker(storage, count, dtype, field):
    """`field(word, position)` is one of the `count` integers in a word."""

    @T.prim_func
    def main(Words: T.Tensor((512,), storage), Scale: T.Tensor((1,), dtype), Y: T.Tensor((512 * count,), dtype)):
        with T.Kernel(1, threads=32):
            y = T.alloc_fragment((512 * count,), dtype)
            for i in T.Parallel(512 * count):
                y[i] = T.cast(field(Words[i // count], i % count), dtype) * Scale[0]
            T.copy(y, Y)

    return main


# Storage, fields in a word, one field, and the narrowest type that takes it with no conversion.
FIELDS = {
    "offset nibbles": ("uint8", 2, lambda w, p: ((w >> p * 4) & 15) - 8, "bfloat16"),
    "high nibble first": ("uint8", 2, lambda w, p: (w >> (4 - p * 4)) & 15, "bfloat16"),
    "signed nibbles": ("int32", 8, lambda w, p: (w << (28 - p * 4)) >> 28, "bfloat16"),
    "nibbles of a signed word": ("int32", 8, lambda w, p: (w >> p * 4) & 15, "bfloat16"),
    "two bits": ("int8", 4, lambda w, p: ((w >> p * 2) & 3) - 1, "bfloat16"),
    "five bits": ("int32", 4, lambda w, p: (w >> p * 5 + 1) & 31, "bfloat16"),
    "six bits": ("int32", 4, lambda w, p: (w >> p * 6) & 63, "bfloat16"),
    "three of four bits": ("int32", 8, lambda w, p: (w >> p * 4) & 7, "bfloat16"),
    "seven bits": ("uint8", 1, lambda w, p: (w & 127) - 128, "bfloat16"),
    "bytes": ("int8", 1, lambda w, p: w + p, "float16"),
    "eleven bits": ("int32", 2, lambda w, p: (w >> p * 11) & 2047, None),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", FIELDS)
def test_small_integers_become_floats_exactly(run, name, dtype):
    storage, count, field, narrowest = FIELDS[name]
    words = np.random.default_rng(0).integers(-(2**31), 2**31, 512)
    words = (words & ~255 | np.arange(512) & 255).astype(storage)
    func = unpacker(storage, count, dtype, field)
    scale = np.array([-0.3], dtype)
    exact = field(words.astype(np.int32)[:, None], np.arange(count, dtype=np.int32)).ravel().astype(dtype) * scale
    assert_array_equal(run(func, [-1], words, scale).view(np.uint16), exact.view(np.uint16))
    assert ("biased" in cuda_source(func)) == (narrowest in ("bfloat16", dtype))


def test_an_iteration_that_reads_the_one_before_is_not_paired(run):
    @T.prim_func
    def main(X: T.Tensor((10,), "float16"), Y: T.Tensor((10,), "float16")):
        with T.Kernel(1, threads=1):
            x = T.alloc_local((10,), "float16")
            T.copy(X, x)
            for i in T.unroll(8):
                x[i + 2] = x[i + 1] + x[i + 2]
            T.copy(x, Y)

    assert_array_equal(run(main, [-1], np.arange(10, dtype=np.float16)), np.arange(10).cumsum())


@pytest.mark.parametrize(("first", "end"), [(0, 1001), (3, 997), (13, 14), (8, 16), (5, 2)])
def test_ragged_edges_keep_wide_accesses_between_them(run, first, end):
    @T.prim_func
    def main(X: T.Tensor((1001,), "float16"), first: T.int32, end: T.int32, Y: T.Tensor((1001,), "float16")):
        with T.Kernel(2, threads=64) as block:
            for j in T.Parallel(512):
                i = block * 512 + j
                if first <= i < end and i != 500:
                    Y[i] = X[i] + X[i]

    x, y = np.arange(1001, dtype=np.float16), np.full(1001, -1, np.float16)
    run(main, [], x, first, end, y)
    assert_array_equal(y, np.where((first <= x) & (x < end) & (x != 500), 2 * x, -1))
    assert "load128" in cuda_source(main) and "store128" in cuda_source(main)


def test_neighbouring_threads_take_neighbouring_elements_of_odd_rows():
    def owners(width):
        @T.prim_func
        def main(X: T.Tensor((4, width), "float16"), Y: T.Tensor((4, width), "float16")):
            with T.Kernel(4, threads=32) as row:
                x = T.alloc_fragment((256,), "float16")
                T.copy(X[row, 0], x)
                T.copy(x, Y[row, 0])

        return re.findall(r"(\d+):\d+", tw.compile(main, target="sim").layout_picture("x"))[:4]

    assert owners(256) == ["0", "0", "0", "0"]
    assert owners(254) == ["0", "0", "1", "1"]
    assert owners(255) == ["0", "1", "2", "3"]


def test_a_threads_own_loop_moves_vectors_inside_a_parallel_one(run):
    @T.prim_func
    def main(X: T.Tensor((8, 128), "float16"), Y: T.Tensor((128, 8), "float16")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(128):
                for j in T.serial(8):
                    Y[i, j] = X[j, i]

    x = np.arange(1024, dtype="float16").reshape(8, 128)
    assert_array_equal(run.call(run.compile(main, [1]), x), x.T)
    assert "tw_store128(&Y[" in cuda_source(main)
