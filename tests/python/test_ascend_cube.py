"""Products on Ascend's cube core, run on the host implementation. Operands are whole numbers, so sums are exact."""

import itertools

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from examples.gemm import matmul

TARGET = "ascendc -cores=2"
rng = np.random.default_rng(0)


def whole(*shape, dtype="float16"):
    return rng.integers(-3, 4, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def refusal(func):
    with pytest.raises(tw.CompileError) as caught:
        tw.engine.lower(func, TARGET)
    return str(caught.value)


def test_a_portable_ragged_gemm_needs_only_the_cube_core():
    kernel = tw.compile(matmul(70, 50, 100, (32, 48, 32), "float16"), out_idx=[2], target=TARGET)
    a, b = whole(70, 100), whole(100, 50)
    np.testing.assert_array_equal(kernel(a, b), exact(a, b))
    assert "KERNEL_TYPE_AIC_ONLY" in kernel.get_kernel_source()
    assert "F322BF16" in tw.engine.lower(matmul(4096, 4096, 4096), TARGET).kernel_source


def test_run_time_sizes_include_an_empty_sum_and_a_pitch_beyond_the_field():
    kernel = tw.compile(matmul(*map(T.symbolic, "mnk"), (16, 32, 1024), "int8", stages=2), out_idx=[2], target=TARGET)
    for m, n, k in [(1, 1, 1), (17, 70, 1030), (5, 33, 0), (2, 1, 66000)]:
        a, b = whole(m, k, dtype="int8"), whole(k, n, dtype="int8")
        np.testing.assert_array_equal(kernel(a, b), exact(a, b))


@pytest.mark.parametrize(("dtype", "sums"), [("float16", "float32"), ("float32", "float32"), ("int8", "int32")])
def test_all_transposes_of_tiles_that_are_not_whole_fractals(dtype, sums):
    # The first needs several passes through L0, and the last has one row.
    shapes = [(200, 40, 330), (33, 20, 24), (1, 50, 7)]
    cases = list(itertools.product(shapes, [False, True], [False, True]))
    side = 325

    @T.macro
    def case(X, Out, index, m, n, k, transpose_a, transpose_b):
        a = T.alloc_shared((k, m) if transpose_a else (m, k), dtype)
        b = T.alloc_shared((n, k) if transpose_b else (k, n), dtype)
        c = T.alloc_fragment((m, n), sums)
        T.copy(X[0, 0, 0], a)
        T.copy(X[1, 0, 0], b)
        T.gemm(a, b, c, transpose_a, transpose_b, clear_accum=True)
        T.copy(c, Out[index, 0:m, 0:n])

    def all_cases(X, Out):
        for index, (shape, *transposes) in enumerate(cases):
            case(X, Out, index, *shape, *transposes)

    @T.prim_func
    def products(X: T.Tensor((2, side, side), dtype), Out: T.Tensor((len(cases), 200, 50), sums)):
        with T.Kernel(1):
            all_cases(X, Out)

    x = whole(2, side, side, dtype=dtype)
    out = tw.compile(products, out_idx=[1], target=TARGET)(x)
    for result, ((m, n, k), transpose_a, transpose_b) in zip(out, cases, strict=True):
        a, b = x[0].T if transpose_a else x[0], x[1].T if transpose_b else x[1]
        np.testing.assert_array_equal(result[:m, :n], exact(a[:m, :k], b[:k, :n]))


def test_relu_narrowing_and_atomic_adds_are_the_cube_cores_too():
    m, n, k = 40, 24, 64

    @T.prim_func
    def split(
        A: T.Tensor((m, k), "float16"),
        B: T.Tensor((k, n), "float16"),
        Parts: T.Tensor((2, m, n), "float16"),
        Total: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(2, 2) as (row, part):
            a = T.alloc_shared((32, 32), "float16")
            b = T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            staged = T.alloc_shared((32, 32), "float16")
            T.copy(A[row * 32, part * 32], a)
            T.copy(B[part * 32, 0], b)
            T.gemm(a, b, c, clear_accum=True)
            T.atomic_add(Total[row * 32, 0], c)
            for i, j in T.Parallel(32, 32):
                c[i, j] = T.max(c[i, j], 0)
            T.copy(c, staged)
            T.copy(staged, Parts[part, row * 32, 0])

    kernel = tw.compile(split, target=TARGET)
    a, b, parts, total = whole(m, k), whole(k, n), whole(2, m, n), np.ones((m, n), np.float32)
    kernel(a, b, parts, total)
    np.testing.assert_array_equal(total, exact(a, b) + 1)
    np.testing.assert_array_equal(parts, np.maximum([exact(a[:, :32], b[:32]), exact(a[:, 32:], b[32:])], 0))
    assert "KERNEL_TYPE_AIC_ONLY" in kernel.get_kernel_source()


def test_slices_gathered_rows_and_tiles_in_l0():
    @T.prim_func
    def slices(
        A: T.Tensor((32, 64), "float32"),
        B: T.Tensor((64, 32), "float32"),
        rows: T.Tensor((32,), "int32"),
        first: T.int32,
        Out: T.Tensor((3, 32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True), T.Scope("C"):
            a = T.alloc_L1((32, 64), "float32")
            b = T.alloc_L1((64, 32), "float32")
            a0 = T.alloc_L0A((32, 32), "float32")
            b0 = T.alloc_L0B((32, 32), "float32")
            c = T.alloc_L0C((32, 32), "float32")
            for i in T.serial(32):
                T.copy(A[rows[i], :], a[i, :])
            T.copy(B[first, 0], b)
            for k in T.serial(2):
                T.copy(a[:, k * 32 : k * 32 + 32], a0)
                T.copy(b[k * 32 : k * 32 + 32, :], b0)
                T.mma(a0, b0, c, init=k == 0)
            T.copy(c, Out[0, :, :], enable_relu=True)
            T.gemm_v0(a[0:16, 16:48], b[32:64, :], c[16:32, :], init=True)
            T.copy(c, Out[1, :, :])
            T.copy(b[0:32, :], a0, transpose=True)
            T.mma(a0, b0, c, init=True)
            T.copy(c, Out[2, :, :])

    a, b, rows = whole(32, 64, dtype="float32"), whole(64, 32, dtype="float32"), np.arange(30, -2, -1, dtype=np.int32)
    out = tw.compile(slices, out_idx=[4], target=TARGET)(a, b, rows, -3)
    a, b = np.where(rows[:, None] < 0, 0, a[rows]), np.pad(b, ((3, 0), (0, 0)))[:64]
    np.testing.assert_array_equal(out[0], np.maximum(exact(a, b), 0))
    np.testing.assert_array_equal(out[1], np.vstack([exact(a[:16], b), exact(a[:16, 16:48], b[32:])]))
    np.testing.assert_array_equal(out[2], exact(b[:32].T, b[32:]))


def test_a_run_time_count_of_rows_leaves_the_others_alone():
    @T.prim_func
    def patch(A: T.Tensor((40, 32), "float32"), count: T.int32, first: T.int32, C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True), T.Scope("C"):
            a = T.alloc_L1((32, 32), "float32")
            c = T.alloc_L0C((32, 32), "float32")
            rows = T.min(count, 32)
            T.copy(A[0, 0], a)
            T.copy(A[first : first + rows, :], a[0:rows, :])
            T.gemm_v0(a, a, c, init=True)
            T.copy(c[0:rows, :], C[0:rows, :])

    kernel, x = tw.compile(patch, target=TARGET), whole(40, 32, dtype="float32")
    for count, first in [(0, 0), (5, 3), (30, 20)]:
        a, c = x[:32].copy(), np.zeros((32, 32), np.float32)
        a[:count] = np.pad(x, ((0, 32), (0, 0)))[first : first + count]
        kernel(x, count, first, c)
        np.testing.assert_array_equal(c, exact(a, a) * (np.arange(32) < count)[:, None])


def test_what_the_cube_core_lacks_is_refused_with_the_line():
    def product(dtype="float16", sums="float32", first=0, fill=0):
        @T.prim_func
        def product(A: T.Tensor((32, 32), dtype), C: T.Tensor((32, 32), sums)):
            with T.Kernel(1, is_npu=True), T.Scope("C"):
                a = T.alloc_L1((32, 32), dtype)
                c = T.alloc_L0C((32, 32), sums)
                T.copy(A, a)
                T.fill(c, fill)
                T.gemm(a[:, first : first + 16], a[0:16, :], c)
                T.copy(c, C)

        return product

    for func, reason, line in [
        (product(sums="float16"), "float16 by float16 into float16", "T.gemm(a["),
        (product(first=8), "multiples of 16 columns", "T.gemm(a["),
        (product(fill=1), "only with zeros", "T.fill(c, fill)"),
    ]:
        assert reason in refusal(func)
        assert line in refusal(func)
    assert "L0C" in refusal(matmul(512, 512, 64, (256, 256, 32), "float16"))
