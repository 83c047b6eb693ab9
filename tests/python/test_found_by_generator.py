"""Faults that generated programs have shown, each cut down to its kind."""

import numpy as np
from numpy.testing import assert_array_equal

import tilewright.language as T


def test_barriers_are_inserted_under_a_condition_on_a_reduced_fragment(run):
    @T.prim_func
    def reverse_if_positive(X: T.Tensor((256,), "int32"), Out: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=128):
            values = T.alloc_fragment((256,), "int32")
            total = T.alloc_fragment((1,), "int32")
            tile = T.alloc_shared((256,), "int32")
            T.copy(X, values)
            T.reduce_sum(values, total, dim=0)
            if total[0] > 0:
                T.copy(values, tile)
                for i in T.Parallel(256):
                    Out[i] = tile[255 - i]

    x = np.arange(256, dtype=np.int32)
    assert_array_equal(run(reverse_if_positive, [1], x), x[::-1])


def test_a_parallel_loop_stores_a_product_to_a_tensor_of_dynamic_shape(run):
    rows = T.dynamic("rows")

    @T.prim_func
    def doubled_gram(A: T.Tensor((rows, 32), "float16"), Out: T.Tensor((rows, 32), "float32")):
        with T.Kernel(1, threads=64):
            a = T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A[0, 0], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(32, 32):
                Out[i, j] = c[i, j] * 2

    a = np.random.default_rng(0).integers(-4, 5, (32, 32)).astype(np.float16)
    assert_array_equal(run(doubled_gram, [1], a), 2 * a.astype(np.float32) @ a.T)
