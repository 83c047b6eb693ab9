"""Parallel loops as Ascend vector instructions, run on the host implementation."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import kernels

BF16 = ml_dtypes.bfloat16
ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-20}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def vectorized(program, outputs=-1, **options):
    """Compiles a program of which no loop may be left to scalar code."""
    kernel = tw.compile(program, out_idx=outputs, target="ascendc", **options)
    assert "one element at a time" not in kernel.explain()
    return kernel


def instructions(source):
    names = re.findall(r"AscendC::(\w+)(?:<[^(]*>)?\(", source)
    return [name for name in names if not re.search("Flag|Barrier|Copy|Params|Get|Cache|To[FB]", name)]


def table_of(functions, *arrays, dtype, target="ascendc"):
    """Row k holds `functions[k]` of the arrays' elements."""
    stacked = np.stack(arrays)
    count, size = stacked.shape

    def apply_all(out, x, i):
        for row, function in enumerate(functions):
            out[row, i] = function(*(x[k, i] for k in range(count)))

    @T.prim_func
    def main(X: T.Tensor(stacked.shape, stacked.dtype.name), Out: T.Tensor((len(functions), size), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(size):
                apply_all(Out, X, i)

    return (vectorized(main) if target == "ascendc" else tw.compile(main, out_idx=-1, target=target))(stacked)


def test_functions_have_float32_accuracy():
    unary = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc round abs".split()

    def of_first(function):
        return lambda x, y: function(x)

    cases = {name: (of_first(getattr(T, name)), of_first(getattr(np, name))) for name in unary}
    cases |= {
        "exp10": (lambda x, y: T.exp10(x), lambda x, y: 10**x),
        "rsqrt": (lambda x, y: T.rsqrt(x), lambda x, y: 1 / np.sqrt(x)),
        "erf": (lambda x, y: T.erf(x), lambda x, y: np.vectorize(math.erf)(x)),
        "sigmoid": (lambda x, y: T.sigmoid(x), lambda x, y: 1 / (1 + np.exp(-x))),
        "asin": (lambda x, y: T.asin(x), lambda x, y: np.arcsin(x)),
        "acos": (lambda x, y: T.acos(x), lambda x, y: np.arccos(x)),
        "atan": (lambda x, y: T.atan(x), lambda x, y: np.arctan(x)),
        "atan2": (T.atan2, np.arctan2),
        "pow": (T.pow, np.power),
        "cube": (lambda x, y: T.pow(x, 3.0), lambda x, y: x**3),
        "copysign": (T.copysign, np.copysign),
        "max": (T.max, np.fmax),
        "min": (T.min, np.fmin),
        "relu": (lambda x, y: T.max(x, 0), lambda x, y: np.fmax(x, 0)),
    }
    special = [0.0, -0.0, 1, -1, 2, -3, 0.5, 1e-30, -1e-9, 88.5, -89, 127.5, 1e5, np.inf, -np.inf, np.nan]
    sizes = 10 ** np.random.default_rng(0).uniform(-3, 2, 700)
    x = np.concatenate([np.repeat(special, 16), normal(700) * sizes, 2.0 ** np.arange(-20, 20)]).astype(np.float32)
    y = np.concatenate([np.tile(special, 16), normal(740, seed=1) * 3]).astype(np.float32)
    table = table_of([function for function, _ in cases.values()], x, y, dtype="float32")
    for row, (name, (_, reference)) in zip(table, cases.items(), strict=True):
        with np.errstate(all="ignore"):
            expected = reference(x.astype(np.float64), y.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(row, expected, 1e-6, 3e-38, err_msg=name)
    np.testing.assert_array_equal(table[unary.index("log2"), -40:], np.arange(-20, 20))


def test_conversions_match_the_cpu():
    types = "bool int8 uint8 int16 uint16 int32 float16 bfloat16 float32".split()
    edges = [0, 1, -1, 127, 128, -129, 255, 256, 2049, 32768, -32769, 65535, 65536, 2**24 + 2**16 + 1, 1 - 2**31]
    whole = np.array([*edges, *np.random.default_rng(0).integers(-70000, 70000, 49)], np.int32)
    fractions = np.array([*edges, 0.5, -1.5, 127.9, -0.9, 3e9, np.inf, -np.inf, np.nan, *normal(41) * 200], np.float32)

    def through(first, second):
        return lambda x: T.cast(T.cast(T.cast(x, first), second), "float32")

    for source, firsts in ((whole, [*types[:6], "uint32"]), (fractions, types[6:])):
        functions = [through(first, second) for first in firsts for second in types]
        functions = [f for k, f in enumerate(functions) if (firsts[k // 9], types[k % 9]) != ("uint32", "bfloat16")]
        expected = table_of(functions, source, dtype="float32", target="cpu")
        np.testing.assert_array_equal(table_of(functions, source, dtype="float32"), expected)


def random_expression(rng, dtype, depth):
    """A function of three operands of that type, whose result is exact or correctly rounded on every target."""
    if depth == 0:
        pick, number = int(rng.integers(4)), int(rng.integers(1, 9))
        return lambda *operands: operands[pick] if pick < 3 else T.cast(number, dtype)
    a, b, c = (random_expression(rng, dtype, int(rng.integers(depth // 2, depth))) for _ in range(3))
    shared = [
        lambda a, b, c: a - b,
        lambda a, b, c: T.max(a, b),
        lambda a, b, c: T.min(a, -b),
        lambda a, b, c: T.abs(a) - c,
        lambda a, b, c: T.if_then_else(a < b, c, a),
        lambda a, b, c: T.if_then_else(T.And(a >= c, b != c), b, c),
    ]
    floats = [lambda a, b, c: T.abs(a * b), lambda a, b, c: a / b, lambda a, b, c: T.floor(a)]
    integers = [lambda a, b, c: a * b + c, lambda a, b, c: (a ^ b) | (c >> 2), lambda a, b, c: a // 4 + (b << 3) % 16]
    choices = shared + (floats if "float" in dtype else integers)
    operation = choices[rng.integers(len(choices))]
    return lambda *operands: T.cast(operation(a(*operands), b(*operands), c(*operands)), dtype)


def check_random_expressions(seed):
    rng = np.random.default_rng(seed)
    dtype = ["float32", "float16", "bfloat16", "int32", "int16", "uint32"][seed % 6]
    rows, columns = int(rng.integers(2, 40)), int(rng.choice([5, 16, 40, 64, 200]))
    accesses = [
        lambda x, i, j: x[i, j],
        lambda x, i, j: x[i, j],
        lambda x, i, j: x[0, j],
        lambda x, i, j: x[i, 1],
        lambda x, i, j: x[rows - 1 - i, columns - 1 - j],
        lambda x, i, j: x[i, (j + 3) % columns],
        lambda x, i, j: x[1, 2],
        lambda x, i, j: T.cast(2 * i + j, dtype),
    ]
    cases = [(random_expression(rng, dtype, 3), rng.choice(len(accesses), 3), rng.integers(3)) for _ in range(4)]

    @T.macro
    def assign(out, k, x, function, picks, form):
        for i, j in T.Parallel(rows, columns - 3 if form == 1 else columns):
            value = function(accesses[picks[0]](x, i, j), accesses[picks[1]](x, i, j), accesses[picks[2]](x, i, j))
            if form == 1:
                out[k, i, j + 2] = value
            elif form == 0 or x[i, j] < x[0, j]:
                out[k, i, j] = value

    def assign_all(out, x):
        for k, case in enumerate(cases):
            assign(out, k, x, *case)

    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Out: T.Tensor((len(cases), rows, columns), dtype)):
        with T.Kernel(1):
            x, out = T.alloc_shared(X.shape, dtype), T.alloc_shared(Out.shape, dtype)
            T.copy(X, x)
            T.fill(out, 7)
            assign_all(out, x)
            T.copy(out, Out)

    x = normal(rows, columns, seed=seed) * 4 if "float" in dtype else rng.integers(-(2**31), 2**31, (rows, columns))
    x = x.astype(dtype)
    expected = tw.compile(main, out_idx=-1, target="cpu")(x)
    np.testing.assert_array_equal(vectorized(main)(x).astype(np.float64), expected.astype(np.float64))


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_match_the_cpu(seed):
    check_random_expressions(seed)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_gated_activations(dtype):
    rows, width = T.dynamic("rows"), 200

    @T.prim_func
    def gated(X: T.Tensor((rows, 2 * width), dtype), Y: T.Tensor((2, rows, width), dtype)):
        with T.Kernel(T.ceildiv(width, 128), T.ceildiv(rows, 16)) as (bx, by):
            for i, j in T.Parallel(16, 128):
                row, column = by * 16 + i, bx * 128 + j
                gate, up = T.float32(X[row, column]), X[row, width + column]
                Y[0, row, column] = gate * T.sigmoid(gate) * up
                Y[1, row, column] = 0.5 * gate * (1 + T.erf(gate * 0.5**0.5)) * up

    x = normal(37, 2 * width, dtype=dtype)
    gate, up = np.split(x.astype(np.float64), 2, 1)
    expected = [gate / (1 + np.exp(-gate)) * up, 0.5 * gate * (1 + np.vectorize(math.erf)(gate * 0.5**0.5)) * up]
    np.testing.assert_allclose(vectorized(gated)(x).astype(np.float64), expected, ROUNDING[dtype], 1e-6)


def test_rope_written_in_four_ways():
    rows, dim, half = 21, 64, 32

    @T.prim_func
    def rope(X: T.Tensor((rows, dim)), C: T.Tensor((rows, dim)), S: T.Tensor((rows, dim)), Y: T.Tensor((4, rows, dim))):
        with T.Kernel(T.ceildiv(rows, 8)) as block:
            for i, j in T.Parallel(8, dim):
                r = block * 8 + i
                Y[0, r, j] = X[r, j] * C[r, j] + T.if_then_else(j % 2 == 0, -1.0, 1.0) * X[r, j ^ 1] * S[r, j]
            for i, j in T.Parallel(8, half):
                r = block * 8 + i
                Y[1, r, 2 * j] = X[r, 2 * j] * C[r, 2 * j] - X[r, 2 * j + 1] * S[r, 2 * j]
                Y[1, r, 2 * j + 1] = X[r, 2 * j + 1] * C[r, 2 * j + 1] + X[r, 2 * j] * S[r, 2 * j + 1]
            for i, j in T.Parallel(8, dim):
                r = block * 8 + i
                Y[2, r, j] = X[r, j] * C[r, j] + T.if_then_else(j < half, -X[r, j + half], X[r, j - half]) * S[r, j]
            for i, j in T.Parallel(8, dim):
                r = block * 8 + i
                Y[3, r, j] = X[r, j] * C[r, j] + (j // half * 2 - 1) * X[r, (j + half) % dim] * S[r, j]

    x, cos, sin = (normal(rows, dim, seed=seed) for seed in range(3))
    pairs = x * cos + np.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(rows, dim) * sin
    halves = x * cos + np.concatenate([-x[:, half:], x[:, :half]], 1) * sin
    np.testing.assert_allclose(vectorized(rope)(x, cos, sin), [pairs, pairs, halves, halves], 1e-6, 1e-6)


def test_awkward_stores_variables_and_run_time_extents():
    @T.prim_func
    def main(X: T.Tensor((24, 24)), Index: T.Tensor((24,), "int32"), Out: T.Tensor((9, 24, 24)), n: T.int32):
        with T.Kernel(1):
            x, out = T.alloc_shared((24, 24), "float32"), T.alloc_shared((9, 24, 24), "float32")
            T.copy(X, x)
            T.fill(out, -1)
            for i, j in T.Parallel(24, 24):
                out[0, j, i] = x[i, j] + 1
                out[1, i, 23 - j] = x[i, j] * 2
            for i, j in T.Parallel(24, 7):
                out[2, i, 3 * j + 1] = x[i, j]
            for i, j in T.Parallel(n, n):
                out[3, i, j + n] = x[i, j] - T.exp(x[n, 0])
            for i, j in T.Parallel(24, 24):
                total = T.alloc_var("float32", 0)
                for k in T.serial(3):
                    if j + k < 24:
                        total += x[i, j + k]
                out[4, i, j] = total
                out[5, i, j] = X[Index[i], Index[j]]
            for i, j in T.Parallel(24, 24):
                if i >= n and x[i, j] > 0:
                    out[7, i - n, j] = x[i, j]
                if 0 <= j - n + 3 < 24:
                    out[8, i, j - n + 3] = x[i, j]
            for i, j in T.Parallel(24, 24):
                old = x[i, j]
                x[i, j] = out[0, i, j]
                out[6, i, j] = old - x[i, j]
            T.copy(out, Out)

    kernel, reference = vectorized(main, outputs=2), tw.compile(main, out_idx=2, target="cpu")
    x, index = normal(24, 24), np.random.default_rng(0).integers(0, 24, 24, np.int32)
    for n in (0, 5, 11):
        np.testing.assert_allclose(kernel(x, index, n), reference(x, index, n), 1e-6, 1e-6)


def test_tensors_may_be_the_same_memory():
    @T.prim_func
    def main(A: T.Tensor((100,)), B: T.Tensor((100,)), C: T.Tensor((100,))):
        with T.Kernel(2) as block:
            for i in T.Parallel(64):
                old = A[block * 64 + i]
                B[block * 64 + i] = old * 2
                C[block * 64 + i] = A[block * 64 + i] + old

    x = normal(100)
    shared, c = x.copy(), np.zeros(100, np.float32)
    vectorized(main, outputs=None)(shared, shared, c)
    np.testing.assert_array_equal([shared, c], [x * 2, x * 2 + x])


def test_large_tiles_run_in_strips():
    @T.prim_func
    def main(X: T.Tensor((300, 128)), Scale: T.Tensor((300,)), Y: T.Tensor((300, 128))):
        with T.Kernel(1):
            x, scale = T.alloc_shared((300, 128), "float32"), T.alloc_shared((300,), "float32")
            T.copy(X, x)
            T.copy(Scale, scale)
            for i, j in T.Parallel(300, 128):
                x[i, j] *= scale[i]
            for i, j in T.Parallel(300, 128):
                x[i, j] = T.tanh(x[i, j]) + scale[i]
            T.copy(x, Y)

    kernel, x, scale = vectorized(main), normal(300, 128), normal(300, 1, seed=1)
    assert "in strips" in kernel.explain()
    np.testing.assert_allclose(kernel(x, scale[:, 0].copy()), np.tanh(x * scale) + scale, 1e-6, 1e-6)


def test_what_stays_scalar_is_right_and_noted():
    @T.prim_func
    def main(X: T.Tensor((16,)), Index: T.Tensor((16,), "int32"), Y: T.Tensor((3, 16))):
        with T.Kernel(1):
            y = T.alloc_shared((3, 16), "float32")
            for i in T.Parallel(40):
                if i % 2 == 0 and X[i // 2] != 0:
                    y[2, i // 2] = i
            for i in T.Parallel(16):
                y[0, Index[i]] = T.exp(X[i])
            for i in T.Parallel(16):
                x = T.alloc_var("float32", X[i])
                while T.tanh(x) < 0.9:
                    x += 1
                y[1, i] = x
            T.copy(y, Y)

    kernel = tw.compile(main, out_idx=-1, target="ascendc")
    assert "no scatter" in kernel.explain() and "not vectorised" in kernel.explain()
    x, index = normal(16), np.random.default_rng(0).permutation(16).astype(np.int32)
    np.testing.assert_allclose(kernel(x, index), tw.compile(main, out_idx=-1, target="cpu")(x, index), 1e-6)


def test_integer_division_is_exact():
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 256, np.int32) >> np.arange(256, dtype=np.int32) % 32
    x[:4] = [2**31 - 1, -(2**31), 2**24 + 1, -(2**24) - 1]
    divisors = [3, 7, -5, 64, 1000003, 2**31 - 1]
    functions = [lambda x, d=d: x // d for d in divisors] + [lambda x, d=d: x % d for d in divisors]
    np.testing.assert_array_equal(table_of(functions, x, dtype="int32"), [function(x) for function in functions])


def test_integer_division_does_not_need_a_correctly_rounded_quotient():
    """In float32, 41 * (1 / 41) is less than 1."""
    edges = np.array([1, -1, 3, 41, -41, 82, 2**20 - 1, 2**24 + 1, 41 * 52377649, 2**31 - 1, 1 - 2**31, -(2**31)])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))

    @T.prim_func
    def main(A: T.Tensor((144,), "int32"), B: T.Tensor((144,), "int32"), Out: T.Tensor((6, 144), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(144):
                Out[0, i] = (i - 50) // 41
                Out[1, i] = (i - 50) // B[i]
                Out[2, i] = A[i] // 41
                Out[3, i] = A[i] // B[i]
                Out[4, i] = T.truncdiv(A[i], -41)
                Out[5, i] = T.truncdiv(A[i], B[i])

    i = np.arange(144) - 50
    expected = [i // 41, i // b, a // 41, a // b, (a - np.fmod(a, 41)) // -41, (a - np.fmod(a, b)) // b]
    kernel = vectorized(main, pass_configs={"tw.fast_math": True})
    np.testing.assert_array_equal(kernel(a.astype(np.int32), b.astype(np.int32)), np.array(expected).astype(np.int32))


def test_indices_compare_with_an_int64_scalar():
    @T.prim_func
    def main(Label: T.Tensor((5,), "int64"), Out: T.Tensor((5, 3, 16))):
        with T.Kernel(5) as row:
            for i in T.Parallel(16):
                Out[row, 0, i] = T.if_then_else(i == Label[row], 1.0, 0.0)
                Out[row, 1, i] = T.if_then_else(i < Label[row], 1.0, 0.0)
                Out[row, 2, i] = T.if_then_else(Label[row] <= i, 1.0, 0.0)

    label, i = np.array([[3], [-100], [2**32 + 3], [3 - 2**32], [2**31]]), np.arange(16)
    np.testing.assert_array_equal(vectorized(main)(label[:, 0]), np.stack([i == label, i < label, label <= i], 1))


def test_global_stores_touch_only_what_their_masks_allow():
    rows, columns = T.dynamic("rows, columns")

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "float16"), Y: T.Tensor((3, rows, columns), "float16")):
        with T.Kernel(T.ceildiv(rows, 8), T.ceildiv(columns, 32)) as (by, bx):
            for i, j in T.Parallel(8, 32):
                if 3 <= bx * 32 + j <= by * 8 + i:
                    Y[0, by * 8 + i, bx * 32 + j] = X[by * 8 + i + 1, bx * 32 + j - 4] + 1
            for i, j in T.Parallel(8, 32):
                Y[1, rows - 1 - by * 8 - i, columns - 1 - bx * 32 - j] = -X[by * 8 + i, bx * 32 + j]
            for i, j in T.Parallel(8, 32):
                Y[2, by * 8 + i, bx * 32 + j] *= X[(by * 8 + i) // 3, (bx * 32 + j) // 3]

    x, result, expected = normal(45, 41, dtype="float16"), *np.full((2, 3, 45, 41), 2, np.float16)
    vectorized(main, outputs=None)(x, result)
    tw.compile(main, target="cpu")(x, expected)
    np.testing.assert_array_equal(result, expected)


def test_the_dialect_gives_one_instruction_for_each_operation():
    @T.prim_func
    def main(A: T.Tensor((4, 128)), B: T.Tensor((4, 128))):
        with T.Kernel(1, threads=1, is_npu=True):
            a, b, mask = T.alloc_ub((4, 128), "float"), T.alloc_ub((4, 128), "float"), T.alloc_ub((64,), "uint8")
            T.copy(A, a)
            T.tile.createvecindex(b, -256.0)
            T.tile.compare(mask, a, b, "GT")
            T.tile.select(a, mask, a, 1.0, "VSEL_TENSOR_SCALAR_MODE")
            T.tile.axpy(a, b, 2.0)
            T.tile.mul_add_dst(a, b, b)
            T.tile.max(a, a, b)
            T.tile.sub(a, a, 2)
            T.tile.relu(a, a)
            T.copy(a, B)

    kernel, a, b = vectorized(main), (normal(4, 128) * 200).round(), np.arange(-256, 256).reshape(4, 128)
    expected = "Adds Compare Select Axpy MulAddDst Max Adds Relu"
    assert instructions(kernel.get_kernel_source().partition("DataCopyPad")[2]) == expected.split()
    chosen = np.where(a > b, a, 1)
    np.testing.assert_array_equal(kernel(a), np.maximum(np.maximum(chosen + 2 * b + b * b, b) - 2, 0))


@pytest.mark.parametrize(
    "shape, dtype", [((4, 48), "float32"), ((3, 8), "float32"), ((5, 16), "float16"), ((1, 40), "int32")]
)
def test_masks_of_short_rows_and_of_part_of_a_repeat(shape, dtype):
    @T.prim_func
    def main(A: T.Tensor(shape, dtype), Mask: T.Tensor((32,), "uint8"), B: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True) as (_, core):
            if core == 0:
                a, mask = T.alloc_ub(shape, dtype), T.alloc_ub((32,), "uint8")
                T.copy(A, a)
                T.copy(Mask, mask)
                T.tile.compare(mask, a, 1, "GT")
                T.tile.select(a, mask, a, -7, "VSEL_TENSOR_SCALAR_MODE")
                T.copy(mask, Mask)
                T.copy(a, B)

    a, mask = (normal(*shape) * 4).astype(dtype), np.arange(32, dtype=np.uint8)
    expected = mask.copy()
    expected[: a.size // 8] = np.packbits(a > 1, bitorder="little")
    np.testing.assert_array_equal(vectorized(main)(a, mask), np.where(a > 1, a, -7))
    np.testing.assert_array_equal(mask, expected)


def test_norms_in_the_dialect():
    rows, width = 21, 200

    @T.prim_func
    def main(X: T.Tensor((rows, width)), Y: T.Tensor((2, rows, width))):
        with T.Kernel(3, is_npu=True) as (block, core):
            x, y, wide = (T.alloc_ub((4, width), "float") for _ in range(3))
            total = T.alloc_ub((4, 1), "float")
            first = block * 8 + core * 4
            T.copy(X[first, 0], x)
            T.tile.mul(y, x, x)
            T.reduce_sum(y, total, dim=-1)
            T.tile.div(total, total, width)
            T.tile.rsqrt(total, total)
            T.tile.broadcast(wide, total)
            T.tile.mul(y, x, wide)
            T.copy(y, Y[0, first, 0])
            T.reduce_max(x, total, dim=-1)
            T.tile.broadcast(wide, total)
            T.tile.sub(x, x, wide)
            T.tile.exp(x, x)
            T.reduce_sum(x, total, dim=-1)
            T.tile.broadcast(wide, total)
            T.tile.div(x, x, wide)
            T.copy(x, Y[1, first, 0])

    x = normal(rows, width)
    expected = [x / np.sqrt((x * x).mean(1, keepdims=True)), np.exp(x) / np.exp(x).sum(1, keepdims=True)]
    np.testing.assert_allclose(vectorized(main)(x), expected, 1e-5)


def test_masked_softmax():
    @T.prim_func
    def main(X: T.Tensor((37, 100)), Y: T.Tensor((37, 100))):
        with T.Kernel(3) as block:
            x, row = T.alloc_fragment((16, 100), "float32"), T.alloc_fragment((16,), "float32")
            for i, j in T.Parallel(16, 100):
                x[i, j] = T.if_then_else(j <= block * 16 + i, X[block * 16 + i, j], -T.infinity("float32"))
            T.reduce_max(x, row, dim=1)
            for i, j in T.Parallel(16, 100):
                x[i, j] = T.exp(x[i, j] - row[i])
            T.reduce_sum(x, row, dim=1)
            for i, j in T.Parallel(16, 100):
                Y[block * 16 + i, j] = x[i, j] / row[i]

    kernel, x = vectorized(main), normal(37, 100)
    weights = np.tril(np.exp(x))
    assert "GetValue" not in kernel.get_kernel_source()
    np.testing.assert_allclose(kernel(x), weights / weights.sum(1, keepdims=True), 1e-5)


def test_the_library_runs_unedited():
    x, gain = normal(19, 1000, dtype=BF16), normal(1000, dtype=BF16, seed=1)
    wide = x.astype(np.float64)
    normed = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * gain.astype(np.float64)
    np.testing.assert_allclose(kernels.rms_norm(x, gain, target="ascendc").astype(np.float64), normed, 2**-7)
    weights = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    np.testing.assert_allclose(kernels.softmax(x.astype(np.float32), target="ascendc"), weights, 1e-5)

    x, cos, sin = normal(5, 3, 48), normal(9, 24, seed=1), normal(9, 24, seed=2)
    positions = np.array([8, 0, 3, 3, 1], np.int32)
    (low, high), c, s = np.split(x, 2, 2), cos[positions, None], sin[positions, None]
    expected = np.concatenate([low * c - high * s, high * c + low * s], 2)
    np.testing.assert_allclose(kernels.rope(x, cos, sin, positions, target="ascendc"), expected, 1e-6, 1e-6)


def test_long_gathers_are_cut_at_the_limit_of_repeats():
    @T.prim_func
    def main(X: T.Tensor((16,)), Offsets: T.Tensor((17000,), "uint32"), Y: T.Tensor((17000,))):
        with T.Kernel(1, threads=1, is_npu=True):
            x, offsets, y = T.alloc_ub((16,), "float"), T.alloc_ub((17000,), "uint32"), T.alloc_ub((17000,), "float")
            T.copy(X, x)
            T.copy(Offsets, offsets)
            T.tile.gather(y, x, offsets, 0)
            T.copy(y, Y)

    kernel, x, picks = vectorized(main), normal(16), np.random.default_rng(0).integers(0, 16, 17000, np.uint32)
    assert str(255 * 64) in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(x, picks * 4), x[picks])
