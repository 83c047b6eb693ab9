"""Kernels that use Ascend's cube core and its vector cores, run on the host implementation, which detects races."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from test_ascend_cube import TARGET, exact, refusal, whole
from tilewright.kernels import online_softmax

HALVED = "each of the two vector cores takes half the rows"


def silu(x):
    return x / (1 + np.exp(-x))


def test_a_portable_epilogue_is_divided_between_the_vector_cores():
    m, n, k = T.symbolic("m"), 70, 40

    @T.prim_func
    def dense(
        A: T.Tensor((m, k), "float16"),
        B: T.Tensor((k, n), "float16"),
        bias: T.Tensor((n,), "float32"),
        C: T.Tensor((m, n), "float16"),
    ):
        with T.Kernel(T.ceildiv(n, 32), T.ceildiv(m, 32)) as (bx, by):
            a = T.alloc_shared((32, 16), "float16")
            b = T.alloc_shared((16, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, 16), num_stages=2):
                T.copy(A[by * 32, step * 16], a)
                T.copy(B[step * 16, bx * 32], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(32, 32):
                x = c[i, j] / 8 + bias[bx * 32 + j]
                c[i, j] = x / (1 + T.exp(-x))
            T.copy(c, C[by * 32, bx * 32])

    kernel = tw.compile(dense, out_idx=[3], target=TARGET)
    assert HALVED in kernel.explain()
    assert "PIPE_ALL" not in kernel.get_kernel_source()
    b, bias = whole(k, n), whole(n, dtype="float32")
    # The last gives each core more blocks than a flag can count.
    for rows in (1, 50, 370):
        a = whole(rows, k)
        np.testing.assert_allclose(kernel(a, b, bias), silu(exact(a, b) / 8 + bias), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("way", ["own flags", "own workspace", "direct"])
def test_an_epilogue_in_the_dialect(way):
    m, n, k = 600, 40, 40

    @T.prim_func
    def dense(
        A: T.Tensor((m, k), "float16"),
        B: T.Tensor((k, n), "float16"),
        bias: T.Tensor((n,), "float32"),
        work: T.Tensor((m, n), "float32"),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(T.ceildiv(m, 32) * 2, is_npu=True) as (cid, vid):
            row, column = cid // 2 * 32, cid % 2 * 32
            a = T.alloc_L1((32, 32), "float16")
            b = T.alloc_L1((32, 32), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            x = T.alloc_ub((16, 32), "float32")
            y = T.alloc_ub((16, 32), "float32")
            shift = T.alloc_ub((1, 32), "float32")
            with T.Scope("C"):
                for step in T.serial(T.ceildiv(k, 32)):
                    T.copy(A[row, step * 32], a)
                    T.copy(B[step * 32, column], b)
                    T.gemm_v0(a, b, c, init=step == 0)
                if way != "direct":
                    T.copy(c, work[row, column])
                if way == "own flags":
                    T.set_cross_flag("FIX", 0)
            with T.Scope("V"):
                if way == "own flags":
                    T.wait_cross_flag(0)
                T.copy(c[vid * 16, 0] if way == "direct" else work[row + vid * 16, column], x)
                T.copy(bias[column], shift)
                T.tile.broadcast(y, shift)
                T.tile.add(x, x, y)
                T.tile.silu(y, x)
                T.copy(y, C[row + vid * 16, column])

    a, b, bias = whole(m, k) / 4, whole(k, n), whole(n, dtype="float32")
    result = tw.compile(dense, out_idx=[4], target=TARGET)(a, b, bias, np.zeros((m, n), np.float32))
    np.testing.assert_allclose(result, silu(exact(a, b) + bias), rtol=1e-5, atol=1e-6)


def test_attention_changes_cores_three_times_in_each_step():
    length, dim, block = 75, 32, 32

    @T.prim_func
    def attention(X: T.Tensor((3, length, dim), "float16"), Out: T.Tensor((length, dim), "float32")):
        with T.Kernel(T.ceildiv(length, block)) as m:
            q, k, v = (T.alloc_shared((block, dim), "float16") for _ in "qkv")
            scores = T.alloc_fragment((block, block), "float32")
            weights = T.alloc_fragment((block, block), "float16")
            out = T.alloc_fragment((block, dim), "float32")
            T.copy(X[0, m * block, 0], q)
            peak, total = online_softmax.begin(out)
            for n in T.Pipelined(m + 1, num_stages=2):
                T.copy(X[1, n * block, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(block, block):
                    scores[i, j] = T.if_then_else(n * block + j <= m * block + i, scores[i, j], -T.infinity("float32"))
                online_softmax.step(scores, peak, total, out, 0.125)
                T.copy(scores, weights)
                T.copy(X[2, n * block, 0], v)
                T.gemm(weights, v, out)
            online_softmax.finish(peak, total, out, 0.125)
            T.copy(out, Out[m * block, 0])

    kernel = tw.compile(attention, out_idx=[1], target=TARGET)
    x = whole(3, length, dim)
    weights = np.exp(exact(x[0], x[1].T) / 8) * np.tri(length)
    np.testing.assert_allclose(kernel(x), exact(weights, x[2]) / weights.sum(1, keepdims=True), atol=3e-3)
    assert HALVED in kernel.explain()


def test_work_that_mixes_rows_goes_to_one_vector_core():
    @T.prim_func
    def column_sums(
        A: T.Tensor((160, 64), "float16"),
        Q: T.Tensor((64, 32), "int8"),
        steps: T.int32,
        Sums: T.Tensor((32,), "float32"),
    ):
        with T.Kernel(5) as block:
            a = T.alloc_shared((32, 16), "float16")
            q = T.alloc_shared((16, 32), "int8")
            b = T.alloc_shared((16, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            sums = T.alloc_fragment((32,), "float32")
            T.fill(c, 1)
            for step in T.serial(4):
                if step == steps:
                    break
                T.copy(A[block * 32, step * 16], a)
                T.copy(Q[step * 16, 0], q)
                for i, j in T.Parallel(16, 32):
                    b[i, j] = T.cast(q[i, j], "float16") * 2
                T.gemm(a, b, c)
            for i, j in T.Parallel(32, 32):
                c[i, j] += a[i, 0]
            T.reduce_sum(c, sums, dim=0)
            T.atomic_add(Sums, sums)

    kernel = tw.compile(column_sums, target=TARGET)
    assert "one vector core of two" in kernel.explain()
    a, q = whole(160, 64), whole(64, 32, dtype="int8")
    for steps in (1, 3, 4):
        sums, depth = np.zeros(32, np.float32), steps * 16
        kernel(a, q, steps, sums)
        np.testing.assert_array_equal(sums, (1 + exact(a[:, :depth], 2 * q[:depth]) + a[:, depth - 16, None]).sum(0))


def test_a_result_as_the_next_operand_and_more_workspaces_than_flags():
    def chain(a, b, c, count):
        for _ in range(count):
            link(a, b, c)

    @T.macro
    def link(a, b, c):
        shifted = T.alloc_shared((16, 16), "float32")
        sums = T.alloc_fragment((16, 16), "float32")
        for i, j in T.Parallel(16, 16):
            shifted[i, j] = c[i, j] + 1
        T.gemm(shifted, b, sums, clear_accum=True)
        T.copy(sums, c)

    @T.prim_func
    def powers(A: T.Tensor((48, 16), "float32"), B: T.Tensor((16, 16), "float32"), C: T.Tensor((48, 16), "float32")):
        with T.Kernel(3) as block:
            a, b, again = (T.alloc_shared((16, 16), "float32") for _ in range(3))
            first, c = (T.alloc_fragment((16, 16), "float32") for _ in range(2))
            T.copy(A[block * 16, 0], a)
            T.copy(B, b)
            T.gemm(a, b, first, clear_accum=True)
            T.copy(first, again)
            T.gemm(again, b, c, clear_accum=True)
            chain(a, b, c, 3)
            T.copy(c, C[block * 16, 0])

    a, b = whole(48, 16, dtype="float32"), np.sign(whole(16, 16, dtype="float32"))
    expected = exact(exact(a, b), b)
    for _ in range(3):
        expected = exact(expected + 1, b)
    np.testing.assert_array_equal(tw.compile(powers, out_idx=[2], target=TARGET)(a, b), expected)


@pytest.mark.parametrize("machine", [TARGET, "sim"])
def test_vector_cores_each_write_half_an_operand_and_a_tensor_is_passed_twice(machine):
    @T.prim_func
    def doubled(
        A: T.Tensor((160, 32), "float16"), B: T.Tensor((160, 32), "float16"), C: T.Tensor((160, 32), "float16")
    ):
        with T.Kernel(5, is_npu=True) as (cid, vid):
            x = T.alloc_shared((16, 32), "float16")
            a, b = (T.alloc_shared((32, 32), "float16") for _ in "ab")
            a0, b0 = (T.alloc_fragment((32, 32), "float16") for _ in "ab")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A[cid * 32 + vid * 16, 0], x)
            T.tile.add(x, x, x)
            T.copy(x, a[vid * 16, 0])
            T.copy(x, A[cid * 32 + vid * 16, 0])
            T.copy(B[cid * 32, 0], b)
            T.copy(a, a0)
            T.copy(b, b0)
            T.mma(a0, b0, c, init=True)
            T.copy(c, C[cid * 32, 0])

    x = whole(5, 32, 32)
    expected, flat = exact(2 * x, 2 * x), x.reshape(160, 32)
    tw.compile(doubled, target=machine)(flat, flat, flat)
    np.testing.assert_array_equal(x, expected)


def test_bfloat16_in_and_out_of_accumulators_that_take_turns_in_l0c():
    @T.prim_func
    def twice(X: T.Tensor((2, 144, 16), "float32"), Out: T.Tensor((2, 2, 144, 144), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((144, 16), "bfloat16")
            rounded = T.alloc_shared((144, 144), "bfloat16")
            # Each is more than half of L0C.
            c, d = (T.alloc_fragment((144, 144), "float32") for _ in "cd")
            for step in T.serial(2):
                T.copy(X[step, 0, 0], x)
                T.gemm(x, x, c, transpose_B=True, clear_accum=True)
                T.copy(c, Out[step, 0, 0, 0])
                T.gemm(x, x, d, transpose_B=True, clear_accum=True)
                T.copy(d, rounded)
                T.copy(rounded, Out[step, 1, 0, 0])

    x = whole(2, 144, 16, dtype="float32") * 7
    out = tw.compile(twice, out_idx=[1], target=TARGET)(x)
    expected = exact(x, x.transpose(0, 2, 1))
    fraction, exponent = np.frexp(expected)
    np.testing.assert_array_equal(out[:, 0], expected)
    np.testing.assert_array_equal(out[:, 1], np.ldexp(np.rint(fraction * 256) / 256, exponent))


def test_hand_overs_that_cannot_be_ordered_are_refused():
    def product(has_flags):
        @T.prim_func
        def product(A: T.Tensor((16, 16), "float16"), C: T.Tensor((16, 16), "float32")):
            with T.Kernel(1, is_npu=True) as (_, vid):
                a = T.alloc_L1((16, 16), "float16")
                c = T.alloc_L0C((16, 16), "float32")
                x = T.alloc_ub((16, 16), "float32")
                T.copy(A, a)
                if has_flags:
                    T.set_cross_flag("FIX", 0)
                    T.wait_cross_flag(0)
                if vid == 0:
                    T.gemm_v0(a, a, c, init=True)
                    T.copy(c, x)
                    T.copy(x, C)

        return product

    assert "must pass it through a workspace itself" in refusal(product(True))
    assert "must not depend on the vector core's index" in refusal(product(False))
