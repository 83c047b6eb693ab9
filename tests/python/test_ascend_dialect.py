"""The Ascend dialect's operations, on its own target and on those that serve as a reference."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

BF16 = ml_dtypes.bfloat16
ALL_PASSES = {
    "tl.ascend_auto_sync": True,
    "tl.ascend_memory_planning": True,
    tw.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
    tw.PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: True,
}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def rope(head_dim, rope_dim, max_rows, blocks=24):
    @T.prim_func
    def rope_in_place(
        x_in: T.Tensor((1, max_rows * head_dim), "bfloat16"),
        sin: T.Tensor((max_rows, rope_dim), "bfloat16"),
        cos: T.Tensor((max_rows, rope_dim), "bfloat16"),
        x_out: T.Tensor((1, max_rows * head_dim), "bfloat16"),
        rows: T.int32,
        stride: T.int32,
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            share = (rows + 2 * blocks - 1) // (2 * blocks)
            first = (cid * 2 + vid) * share
            left = T.if_then_else(rows > first, rows - first, 0)
            count = T.if_then_else(left < share, left, share)
            with T.Scope("V"):
                offsets = T.alloc_ub([1, rope_dim], "uint32")
                signs = T.alloc_ub((rope_dim,), "float32")
                T.tile.fill(signs, 1.0)
                for j in T.serial(rope_dim // 2):
                    offsets[0, 2 * j] = 4 * (2 * j + 1)
                    offsets[0, 2 * j + 1] = 4 * (2 * j)
                    signs[2 * j] = -1.0
                narrow = T.alloc_shared([3, rope_dim], "bfloat16")
                x = T.alloc_shared([1, rope_dim], "float32")
                s = T.alloc_shared([1, rope_dim], "float32")
                c = T.alloc_shared([1, rope_dim], "float32")
                swapped = T.alloc_shared([1, rope_dim], "float32")
                for step in T.serial(count):
                    row = first + step
                    T.copy(x_in[0, row * stride], narrow[0, :])
                    T.copy(sin[row, :], narrow[1, :])
                    T.copy(cos[row, :], narrow[2, :])
                    T.tile.cast(x, narrow[0, :], "CAST_NONE", rope_dim)
                    T.tile.cast(s, narrow[1, :], "CAST_NONE", rope_dim)
                    T.tile.cast(c, narrow[2, :], "CAST_NONE", rope_dim)
                    T.tile.mul(s[0, :], s[0, :], signs)
                    T.tile.gather(swapped, x, offsets, 0)
                    T.tile.mul(x, x, c)
                    T.tile.mul(swapped, swapped, s)
                    T.tile.add(x, x, swapped)
                    T.tile.cast(narrow[0, :], x, "CAST_RINT", rope_dim)
                    T.copy(narrow[0, :], x_out[0, row * stride])

    return rope_in_place


@pytest.mark.parametrize("max_rows", [50, 65536])
def test_rope_in_place(run, max_rows):
    kernel = run.compile(rope(80, 64, max_rows, blocks=3), pass_configs=ALL_PASSES)
    x, sin, cos = normal(50, 80, dtype=BF16), normal(50, 64, dtype=BF16, seed=1), normal(50, 64, dtype=BF16, seed=2)
    wide = x[:, :64].astype(np.float32)
    swapped = np.stack([-wide[:, 1::2], wide[:, ::2]], -1).reshape(50, 64)
    rotated = wide * cos.astype(np.float32) + swapped * sin.astype(np.float32)
    for rows in (0, 1, 47):
        result, expected = x.copy(), x.copy()
        expected[:rows, :64] = rotated[:rows]
        flat = result.reshape(1, -1)
        run.call(kernel, flat, sin, cos, flat, rows, 80)
        np.testing.assert_array_equal(result, expected)


def test_smaller_arrays_are_never_overrun(run):
    kernel = run.compile(rope(64, 64, 65536, blocks=1))
    x, ones = normal(4, 64, dtype=BF16), np.ones((4, 64), BF16)
    result = x.copy()
    flat = result[:2].reshape(1, -1)
    run.call(kernel, flat, ones * 0, ones * 2, flat, 4, 64)
    np.testing.assert_array_equal(result, np.concatenate([x[:2] * 2, x[2:]]))
    with pytest.raises(tw.ArgumentError, match="must have shape"):
        run.call(kernel, flat, ones[:, :32].copy(), ones, flat, 4, 64)


def test_element_wise_operations(run):
    unary = {
        T.tile.exp: np.exp,
        T.tile.ln: np.log,
        T.tile.sqrt: np.sqrt,
        T.tile.rsqrt: lambda x: x**-0.5,
        T.tile.reciprocal: lambda x: 1 / x,
        T.tile.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        T.tile.silu: lambda x: x / (1 + np.exp(-x)),
    }
    others = [
        (lambda d, a, b: T.tile.abs(d, b), lambda a, b: np.abs(b)),
        (lambda d, a, b: T.tile.relu(d, b), lambda a, b: np.maximum(b, 0)),
        (T.tile.add, np.add),
        (T.tile.sub, np.subtract),
        (T.tile.mul, np.multiply),
        (T.tile.div, np.divide),
        (T.tile.max, np.maximum),
        (T.tile.min, np.minimum),
        (lambda d, a, b: T.tile.sub(d, a, 2), lambda a, b: a - 2),
        (lambda d, a, b: T.tile.mul(d, a, b[5]), lambda a, b: a * b[5]),
        (lambda d, a, b: T.tile.axpy(d, a, 0.5), lambda a, b: 3 + a * 0.5),
        (T.tile.mul_add_dst, lambda a, b: 3 + a * b),
    ]
    cases = [(lambda d, a, b, f=f: f(d, a), lambda a, b, g=g: g(a)) for f, g in unary.items()] + others

    def apply_all(out, a, b):
        for row, (operation, _) in enumerate(cases):
            operation(out[row, :], a, b)

    @T.prim_func
    def main(A: T.Tensor((48,)), B: T.Tensor((48,)), Out: T.Tensor((len(cases), 48))):
        with T.Kernel(1, threads=2, is_npu=True):
            a, b = T.alloc_ub((3, 16), "float"), T.alloc_ub((48,), "float")
            out = T.alloc_ub((len(cases), 48), "float")
            T.copy(A, a)
            T.copy(B, b)
            T.tile.fill(out, 3)
            apply_all(out, a, b)
            T.copy(out, Out)

    a, b = np.abs(normal(48)) + 0.1, normal(48, seed=1)
    np.testing.assert_allclose(run(main, -1, a, b), [reference(a, b) for _, reference in cases], 1e-5, 1e-6)


def test_shapes_slices_counts_and_overlaps(run):
    @T.prim_func
    def main(A: T.Tensor((24,), "int32"), Out: T.Tensor((9, 24), "int32"), n: T.int32):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c = T.alloc_ub((4, 6), "int32"), T.alloc_ub((6, 4), "int32"), T.alloc_ub((24,), "int32")
            out = T.alloc_ub((9, 24), "int32")
            words = T.alloc_ub((24,), "uint32")
            T.tile.fill(out, -1)
            T.copy(A[0], a)
            T.tile.createvecindex(b, 10)
            T.tile.add(out[0, :], a, b)
            T.tile.cast(out[1, :], a, "CAST_NONE", 15)
            T.tile.cast(out[2, :], a, "CAST_NONE", n)
            T.tile.bitwise_xor(out[3, 0:6], a[1:3, 2:5], 5)
            T.copy(A, c)
            T.tile.add(c[1:24], c[0:23], c[0])
            T.copy(c, out[4, :])
            T.tile.createvecindex(c, 0)
            T.tile.mul(c, c, -4)
            T.tile.add(c, c, 4 * 21)
            T.tile.max(c, c, 0)
            T.reinterpretcast(words, c, "uint32_t")
            T.tile.gather(a, a, words, 8)
            T.copy(a, out[5, :])
            T.tile.broadcast(a, b[0, :])
            T.copy(a, out[6, :])
            T.tile.broadcast(b, c[0:4], axis=0)
            T.copy(b, out[7, :])
            T.tile.bitwise_lshift(out[8, 0:n], c[0:n], 1)
            if vid == 1:
                T.copy(out, Out)

    a, i = np.random.default_rng(0).integers(0, 99, 24, np.int32), np.arange(24)
    offsets = np.maximum(84 - 4 * i, 0)
    expected = np.full((9, 24), -1)
    expected[0], expected[1, :15], expected[2, :7] = a + i + 10, a[:15], a[:7]
    expected[3, :6], expected[4] = (a.reshape(4, 6)[1:3, 2:5] ^ 5).ravel(), [a[0], *(a[:23] + a[0])]
    expected[5], expected[6], expected[7] = a[offsets // 4 + 2], 10 + i // 6, offsets[i % 4]
    expected[8, :7] = offsets[:7] * 2
    np.testing.assert_array_equal(run(main, 1, a, 7), expected)


def test_compare_and_select(run):
    modes = {"EQ": np.equal, "NE": np.not_equal, "GT": np.greater, "GE": np.greater_equal, "LT": np.less}

    def compare_all(masks, a, b):
        for row, mode in enumerate(modes):
            T.tile.compare(masks[row, :], a, b, mode)

    @T.prim_func
    def main(A: T.Tensor((4, 32)), B: T.Tensor((128,)), Masks: T.Tensor((6, 16), "uint8"), Out: T.Tensor((3, 128))):
        with T.Kernel(1, threads=1, is_npu=True):
            a, b, out = T.alloc_ub((4, 32), "float"), T.alloc_ub((128,), "float"), T.alloc_ub((3, 128), "float")
            masks = T.alloc_ub((6, 16), "uint8")
            T.copy(A, a)
            T.copy(B, b)
            compare_all(masks, a, b)
            T.tile.compare(masks[5, :], a, 0.0, "LE")
            T.tile.select(out[0, :], masks[2, :], a, b, "VSEL_TENSOR_TENSOR_MODE")
            T.tile.select(out[1, :], masks[5, :], a, -T.infinity("float"), "VSEL_TENSOR_SCALAR_MODE")
            T.tile.select(out[2, :], masks[2, :], a, b, "VSEL_CMPMASK_SPR")
            T.copy(masks, Masks)
            T.copy(out, Out)

    a, b = normal(128).round(), normal(128, seed=1).round()
    masks, out = run(main, [2, 3], a.reshape(4, 32), b)
    truths = [relation(a, b) for relation in modes.values()] + [a <= 0]
    np.testing.assert_array_equal(masks, np.packbits(truths, axis=1, bitorder="little"))
    repeated = np.tile((a > b)[:64], 2)
    np.testing.assert_array_equal(out, [np.maximum(a, b), np.where(a <= 0, a, -np.inf), np.where(repeated, a, b)])


def test_rounding_modes(run):
    modes = ["CAST_RINT", "CAST_FLOOR", "CAST_CEIL", "CAST_ROUND", "CAST_TRUNC"]

    def cast_all(out, source):
        for row, mode in enumerate(modes):
            T.tile.cast(out[row, :], source, mode, 8)

    @T.prim_func
    def main(A: T.Tensor((2, 8)), Whole: T.Tensor((5, 8), "int32"), Half: T.Tensor((5, 8), "float16")):
        with T.Kernel(1, threads=1, is_npu=True):
            a, whole, half = T.alloc_ub((2, 8), "float"), T.alloc_ub((5, 8), "int32"), T.alloc_ub((5, 8), "float16")
            T.copy(A, a)
            cast_all(whole, a[0, :])
            cast_all(half, a[1, :])
            T.copy(whole, Whole)
            T.copy(half, Half)

    x = np.array([0.5, 1.5, 2.5, -0.5, -2.5, 1.25, -1.75, 3], np.float32)
    rounded = np.array([np.rint(x), np.floor(x), np.ceil(x), np.trunc(x + np.copysign(0.5, x)), np.trunc(x)])
    # From 1024 to 2048, float16 holds just the whole numbers.
    shift = np.copysign(np.float32(1024), x)
    whole, half = run(main, [1, 2], np.stack([x, x + shift]))
    np.testing.assert_array_equal(whole, rounded)
    np.testing.assert_array_equal(half, rounded + shift)


def test_rounding_at_the_ends_of_a_type(run):
    @T.prim_func
    def main(A: T.Tensor((8,)), Half: T.Tensor((3, 8), "float16")):
        with T.Kernel(1, threads=1, is_npu=True):
            a, whole, half = T.alloc_ub(8, "float"), T.alloc_ub(8, "int32"), T.alloc_ub((3, 8), "float16")
            T.copy(A, a)
            T.copy(a, whole)
            T.tile.cast(half[0, :], a, "CAST_ODD", 8)
            T.tile.cast(half[1, :], a, "CAST_CEIL", 8)
            T.tile.cast(half[2, :], whole, "CAST_TRUNC", 8)
            T.copy(half, Half)

    x = np.array([1e6, -1e6, 1e-10, -1e-10, 2048, 2049, 2051, -np.inf], np.float32)
    most, least = 65504, 2.0**-24
    expected = [
        [most, -most, least, -least, 2048, 2050, 2050, -np.inf],
        [np.inf, -most, least, 0, 2048, 2050, 2052, -np.inf],
        [most, -most, 0, 0, 2048, 2048, 2050, -most],
    ]
    np.testing.assert_array_equal(run(main, 1, x), expected)


def test_copy_keywords_and_reductions(run):
    @T.prim_func
    def main(A: T.Tensor((5, 6)), Out: T.Tensor((3, 8, 8)), Sums: T.Tensor((3, 8)), n: T.int32):
        with T.Kernel(1, threads=1, is_npu=True):
            a, b, sums = T.alloc_ub((8, 8), "float"), T.alloc_ub((8, 8), "float"), T.alloc_ub((3, 8), "float")
            T.annotate_address({a: 0, b: 256})
            T.copy(A[0, 0], a, pad_value=9)
            T.set_flag("mte2", "v", 0)
            T.wait_flag("mte2", "v", 0)
            T.copy(a, Out[0, 0, 0])
            T.copy(a, Out[1, 0, 0], enable_relu=True)
            T.copy(A[0, 0], b, transpose=True)
            T.barrier_all()
            T.copy(b, Out[2, 0, 0])
            T.tile.fill(sums, 1)
            T.reduce_sum(a, sums[0, :], dim=-1, real_shape=[5, 6], clear=False)
            T.pipe_barrier("v")
            T.reduce_max(a, sums[1, :], dim=0, real_shape=[n, 8])
            T.reduce_min(a[2, :], sums[2, :])
            T.copy(sums, Sums)

    a = normal(5, 6)
    padded = np.pad(a, ((0, 3), (0, 2)), constant_values=9)
    out, sums = run(main, [1, 2], a, 3)
    np.testing.assert_array_equal(out, [padded, np.maximum(padded, 0), np.pad(a, ((0, 3), (0, 2))).T])
    np.testing.assert_allclose(sums, [[*a.sum(1) + 1, 1, 1, 1], padded[:3].max(0), [a[2].min(), *[1] * 7]], 1e-5, 1e-6)


def test_branches_spelled_with_with(run):
    n = T.symbolic("n")

    @T.prim_func
    def main(Out: T.Tensor((n, 2), "int32")):
        with T.Kernel(n, is_npu=True) as (cid, vid):
            value = T.alloc_var("int32", 100)
            with T.If(cid + vid > 1):
                with T.Then():
                    value = 1
                with T.Else(), T.If(False):
                    with T.Then():
                        value = 2
                    with T.Else():
                        value += 3
            T.atomic_add(Out[cid, vid], value)

    out = np.zeros((3, 2), np.int32)
    run(main, None, out)
    np.testing.assert_array_equal(out, [[103, 103], [103, 1], [1, 1]])

    with pytest.raises(tw.CompileError, match="If holds only"):

        @T.prim_func
        def stray(Out: T.Tensor((1,))):
            with T.Kernel(1, is_npu=True), T.If(Out[0] > 0):
                Out[0] = 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda A, a, h: T.tile.add(a, a, a[0:4, :]), "operands of one size"),
        (lambda A, a, h: T.tile.add(a, a, h), "operands of one type"),
        (lambda A, a, h: T.tile.exp(a, A), "works on tiles"),
        (lambda A, a, h: T.tile.exp(T.alloc_L1((8, 8), "float"), a), "works in UB"),
        (lambda A, a, h: T.tile.cast(h, a, "RINT", 64), "mode must be one of"),
        (lambda A, a, h: T.tile.cast(h, a, "CAST_RINT", 65), "the count is 65"),
        (lambda A, a, h: T.tile.gather(a, a, a, 0), "offsets as uint32"),
        (lambda A, a, h: T.tile.broadcast(a, T.alloc_ub(8, "float")), "give `axis`"),
        (lambda A, a, h: T.tile.compare(T.alloc_ub(4, "uint8"), a, 0, "LT"), "mask of 64 bits"),
        (lambda A, a, h: T.tile.select(a, h, a, 0, "VSEL_TENSOR_TENSOR_MODE"), "VSEL_TENSOR_SCALAR_MODE for a scalar"),
        (lambda A, a, h: T.tile.topk(a, a), "T.tile.topk is not supported"),
        (lambda A, a, h: T.reduce_sum(a, a[0, :], real_shape=[8, 9]), "allows 1 to 8"),
        (lambda A, a, h: T.gemm_v0(h, h, T.alloc_L0C((8, 8), "float")), "in L1, but it is in UB"),
        (lambda A, a, h: T.set_flag("mte4", "v", 0), "no pipe 'mte4'"),
        (lambda A, a, h: T.wait_cross_flag(11), "from 0 to 10"),
        (lambda A, a, h: T.set_cross_flag("S", 0), "cannot follow the pipe S"),
    ],
)
def test_mistakes_name_their_line(mistake, message):
    with pytest.raises(tw.CompileError, match=rf"(?s){message}.*mistake\(A"):

        @T.prim_func
        def main(A: T.Tensor((8, 8))):
            with T.Kernel(1, is_npu=True):
                mistake(A, T.alloc_ub((8, 8), "float"), T.alloc_ub((8, 8), "half"))
