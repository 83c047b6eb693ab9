"""Plain tile GEMMs, checked element by element against float64."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T

DTYPES = ["float16", "bfloat16", "float32"]
TEXTBOOK, WIDE, CUBE, SMALL = (128, 128, 32), (128, 256, 64), (64, 64, 64), (16, 16, 16)


def matmul(
    M,
    N,
    K,
    tile,
    dtype="float16",
    out="float32",
    threads=128,
    stages=3,
    transposes=(False, False),
    bias_relu=False,
    through_shared=False,
    parallel_load=False,
):
    BM, BN, BK = tile
    ta, tb = transposes

    def oriented(rows, columns, transposed):
        return (columns, rows) if transposed else (rows, columns)

    @T.prim_func
    def gemm(
        A: T.Tensor(oriented(M, K, ta), dtype),
        B: T.Tensor(oriented(K, N, tb), dtype),
        Bias: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), out),
    ):
        with T.Kernel(T.ceildiv(N, BN), T.ceildiv(M, BM), threads=threads) as (bx, by):
            a = T.alloc_shared(oriented(BM, BK, ta), dtype)
            b = T.alloc_shared(oriented(BK, BN, tb), dtype)
            c = T.alloc_fragment((BM, BN), "float32")
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, BK), num_stages=stages):
                T.copy(A[oriented(by * BM, k * BK, ta)], a)
                if parallel_load:
                    for i, j in T.Parallel(BK, BN):
                        b[oriented(i, j, tb)] = B[oriented(k * BK + i, bx * BN + j, tb)]
                else:
                    T.copy(B[oriented(k * BK, bx * BN, tb)], b)
                T.gemm(a, b, c, transpose_A=ta, transpose_B=tb)
            if bias_relu:
                for i, j in T.Parallel(BM, BN):
                    c[i, j] = T.max(c[i, j] + Bias[bx * BN + j], 0)
            if through_shared:
                staged = T.alloc_shared((BM, BN), out)
                T.copy(c, staged)
                T.copy(staged, C[by * BM, bx * BN])
            else:
                T.copy(c, C[by * BM, bx * BN])

    return gemm


def check_call(run, kernel, M, N, K, dtype="float16", out="float32", transposes=(False, False), bias_relu=False, **_):
    rng = np.random.default_rng([M, N, K])
    a, b = rng.standard_normal((M, K)).astype(dtype), rng.standard_normal((K, N)).astype(dtype)
    bias = rng.standard_normal(N).astype(np.float32)
    stored = [np.ascontiguousarray(x.T if transposed else x) for x, transposed in zip((a, b), transposes, strict=True)]
    got = run.call(kernel, *stored, bias)
    assert (got.shape, got.dtype) == ((M, N), np.dtype(out))

    a, b = a.astype(np.float64), b.astype(np.float64)
    exact = np.maximum(a @ b + bias, 0) if bias_relu else a @ b
    # Sums in float32, then one rounding to the output's type. Plain TF32 products would be 100 times further off.
    allowed = 2.0**-20 * (abs(a) @ abs(b) + abs(bias)) + float(ml_dtypes.finfo(out).eps) / 2 * abs(exact)
    wrong = ~(abs(got.astype(np.float64) - exact) <= allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} wrong, first at {np.argwhere(wrong)[0]}: {got[wrong][0]}, not {exact[wrong][0]}"
    )


def check(run, M, N, K, tile, **options):
    check_call(run, run.compile(matmul(M, N, K, tile, **options), [3]), M, N, K, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)], ids=str)
def test_types_and_transposes(run, dtype, transposes):
    check(run, 128, 256, 160, TEXTBOOK, dtype=dtype, transposes=transposes)


@pytest.mark.parametrize(
    ("tile", "threads", "stages"),
    [
        (TEXTBOOK, 128, 3),
        (WIDE, 256, 4),
        (WIDE, 128, 2),
        (CUBE, 128, 2),
        (CUBE, 128, 0),
        ((32, 32, 32), 64, 1),
        (SMALL, 32, 2),
        ((24, 40, 8), 96, 3),
    ],
    ids=str,
)
def test_tile_shapes(run, tile, threads, stages):
    check(
        run,
        2 * tile[0],
        2 * tile[1],
        5 * tile[2],
        tile,
        dtype="bfloat16",
        out="bfloat16",
        threads=threads,
        stages=stages,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(200, 136, 104), (131, 139, 77), (1, 1, 1), (129, 8, 264)], ids=str)
def test_ragged_sizes_with_aligned_and_odd_rows(run, dtype, shape):
    check(run, *shape, TEXTBOOK, dtype=dtype, out=dtype)


@pytest.mark.parametrize("transposes", [(False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize("shape", [(72, 136, 200), (71, 67, 133)], ids=str)
def test_ragged_sizes_transposed(run, transposes, shape):
    check(run, *shape, CUBE, transposes=transposes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposes", [(False, False), (True, True)], ids=str)
def test_one_kernel_serves_every_height(run, dtype, transposes):
    options = {"dtype": dtype, "transposes": transposes}
    kernel = run.compile(matmul(T.dynamic("m"), 128, 96, TEXTBOOK, **options), [3])
    for M in (128, 1, 0, 136, 133):
        check_call(run, kernel, M, 128, 96, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(256, 128, 96), (150, 131, 70)], ids=str)
def test_bias_and_relu_epilogue(run, dtype, shape):
    check(run, *shape, TEXTBOOK, dtype=dtype, out=dtype, bias_relu=True)


@pytest.mark.parametrize(("tile", "threads"), [(TEXTBOOK, 128), (WIDE, 256), (SMALL, 32)], ids=str)
@pytest.mark.parametrize("shape", [(256, 256, 128), (200, 264, 72), (130, 67, 50)], ids=str)
def test_epilogue_through_a_shared_tile(run, tile, threads, shape):
    check(run, *shape, tile, out="float16", threads=threads, stages=2, through_shared=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(128, 256, 128), (140, 75, 101)], ids=str)
def test_operand_loaded_by_a_parallel_loop(run, dtype, transposed, shape):
    check(run, *shape, TEXTBOOK, dtype=dtype, transposes=(False, transposed), parallel_load=True)


@pytest.mark.parametrize(
    ("shape", "tile"), [((1152, 1024, 128), CUBE), ((1080, 1096, 72), CUBE), ((896, 640, 96), TEXTBOOK)], ids=str
)
def test_many_blocks(run, shape, tile):
    """Many tiles, in even and odd counts, so that blocks persist and clusters overhang."""
    check(run, *shape, tile, dtype="bfloat16", out="bfloat16")


@pytest.mark.parametrize(
    ("dtype", "stored", "accumulator"),
    [
        ("int8", "int8", "int32"),
        ("uint8", "uint8", "int32"),
        ("float8_e4m3fn", "float8_e4m3fn", "float32"),
        ("float8_e5m2", "float8_e5m2", "float32"),
        ("float16", "float16", "float16"),
        ("tfloat32", "float32", "float32"),
        ("float64", "float64", "float64"),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_other_operand_types_are_exact_on_small_whole_numbers(run, dtype, stored, accumulator, transposed):
    M, N, K, BK = 64, 64, 128, 64

    @T.prim_func
    def gemm(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K) if transposed else (K, N), dtype),
        C: T.Tensor((M, N), accumulator),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((M, BK), dtype)
            b = T.alloc_shared((N, BK) if transposed else (BK, N), dtype)
            c = T.alloc_fragment((M, N), accumulator)
            for k in T.Pipelined(K // BK, num_stages=2):
                T.copy(A[0, k * BK], a)
                T.copy(B[0, k * BK] if transposed else B[k * BK, 0], b)
                T.gemm(a, b, c, transpose_B=transposed, clear_accum=k == 0)
            T.copy(c, C)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(0 if dtype == "uint8" else -3, 4, shape) for shape in ((M, K), (K, N)))
    got = run(gemm, [2], a.astype(stored), np.ascontiguousarray(b.T if transposed else b).astype(stored))
    assert_array_equal(got, a @ b)


@pytest.mark.parametrize("in_registers", ["A", "B", "AB"])
def test_operands_may_be_fragments(run, in_registers):
    M, N, K = 64, 48, 32

    @T.prim_func
    def gemm(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(1):
            a = (T.alloc_fragment if "A" in in_registers else T.alloc_shared)((M, K), "float16")
            b = (T.alloc_fragment if "B" in in_registers else T.alloc_shared)((K, N), "float16")
            c = T.alloc_fragment((M, N), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.fill(c, 5)
            T.gemm(a, b, c, policy=T.GemmWarpPolicy.FullRow)
            T.copy(c, C)

    rng = np.random.default_rng(1)
    a, b = rng.integers(-4, 5, (M, K)), rng.integers(-4, 5, (K, N))
    assert_array_equal(run(gemm, [2], a.astype(np.float16), b.astype(np.float16)), a @ b + 5)
