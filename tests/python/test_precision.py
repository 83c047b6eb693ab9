"""Products that tensor cores would get wrong by themselves: float32, and long sums of float8."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
import tilewright.language as T
from test_gemm import check, matmul

HOPPER = {"kind": "sim", "arch": "sm_90a"}
FLOAT8 = "float8_e4m3fn"
SPLIT, PROMOTED = "split into three TF32 products", "float8 sums move"
FLOATS = np.finfo(np.float32)


def explain(func, target=HOPPER, **pass_configs):
    return tw.compile(func, target=target, pass_configs=pass_configs).explain()


def multiply(run, a, b, tile, **options):
    """`a @ b`, with `b` stored transposed if it is narrower than float32."""
    (M, K), N, narrow = a.shape, b.shape[1], a.itemsize < 4
    func = matmul(M, N, K, tile, a.dtype.name, transposes=(False, narrow))
    return run(func, [3], a, np.ascontiguousarray(b.T if narrow else b), np.zeros(N, np.float32), **options)


@pytest.mark.parametrize("tile", [(128, 256, 32), (256, 128, 16), (64, 40, 136), (24, 20, 12)], ids=str)
def test_float32_in_pieces_stretches_and_ragged_tiles(run, tile):
    check(run, tile[0] + 3, tile[1], 2 * tile[2] - 5, tile, dtype="float32", stages=2)


@pytest.mark.parametrize("wgmma", [True, False])
def test_float32_at_the_ends_of_its_range(run, wgmma):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(0.5, 1, shape).astype(np.float32) for shape in ((64, 64), (64, 64)))
    a[1, 3], a[2, 40], a[3, 5], a[4, 6:8] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    a[5, 9], a[6, 9:12] = FLOATS.max, FLOATS.max
    a[7] *= 2.0**-115
    a[8] *= 2.0**-135
    a[9] *= 2.0**70
    b[:, 1] *= 2.0**70
    b[:, 2] *= 2.0**-140
    # Against an infinity: an exact TF32, a zero, the least subnormal, and another infinity.
    b[3, 3:7] = 1, 0, FLOATS.smallest_subnormal, np.inf
    got = multiply(run, a, b, (64, 64, 32), pass_configs={"tw.use_wgmma": wgmma})
    with np.errstate(all="ignore"):
        exact = (a.astype(np.float64)[:, :, None] * b).sum(1).astype(np.float32)
    assert_allclose(got, exact, rtol=2.0**-20, atol=32 * float(FLOATS.smallest_subnormal))


def test_float32_sums_have_no_drift(run):
    """Tensor cores truncate, which on positive terms would pile up."""
    rng = np.random.default_rng(1)
    a, b = (rng.uniform(0, 1, shape).astype(np.float32) for shape in ((64, 2048), (2048, 16)))
    errors = multiply(run, a, b, (64, 16, 32)) / (a.astype(np.float64) @ b) - 1
    assert abs(errors.mean()) < 2.0**-20


def test_float32_from_fragments_with_a_clear_flag(run):
    @T.prim_func
    def chain(X: T.Tensor((64, 32)), W: T.Tensor((32, 32)), fresh: T.int32, Y: T.Tensor((64, 32))):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((64, 32), "float32"), T.alloc_fragment((64, 32), "float32")
            w = T.alloc_fragment((32, 32), "float32")
            T.copy(X, x)
            T.copy(W, w)
            T.gemm(x, w, y, clear_accum=True)
            T.gemm(y, w, x, transpose_B=True, clear_accum=fresh != 0)
            T.copy(x, Y)

    rng = np.random.default_rng(2)
    x, w = (rng.uniform(0, 1, shape).astype(np.float32) for shape in ((64, 32), (32, 32)))
    kernel = run.compile(chain, [3])
    for fresh in (0, 1):
        assert_allclose(run.call(kernel, x, w, fresh), x.astype(np.float64) @ w @ w.T + x * (1 - fresh), rtol=2.0**-19)


def test_explain_says_whether_float32_is_split():
    plain = matmul(256, 256, 256, (128, 128, 32), "float32")
    assert SPLIT in explain(plain) and "wgmma m64n128k8" in explain(plain)
    assert "mma.sync" in explain(plain, HOPPER | {"arch": "sm_80"})
    assert "multiply-adds (on sm_86, three TF32 products are slower" in explain(plain, HOPPER | {"arch": "sm_86"})
    assert "multiply-adds (splitting float32 is switched off" in explain(plain, **{"tw.split_float32": False})
    assert SPLIT not in explain(plain, **{"tw.tf32": True})


def test_float32_of_sixteen_rows_is_not_split():
    assert "multiply-adds (splitting float32 needs" in explain(matmul(16, 64, 64, (16, 64, 32), "float32"))


def test_float32_operands_may_be_unwritten_where_results_are_unused(run):
    @T.prim_func
    def main(A: T.Tensor((50, 32)), B: T.Tensor((32, 20)), C: T.Tensor((50, 20))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float32"), T.alloc_shared((32, 32), "float32")
            c = T.alloc_fragment((64, 32), "float32")
            T.copy(A, a[:50, :])
            T.copy(B, b[:, :20])
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C[0, 0])

    rng = np.random.default_rng(4)
    a, b = (rng.integers(1, 9, shape).astype(np.float32) for shape in ((50, 32), (32, 20)))
    a[3, 5] = np.inf
    assert_array_equal(run(main, [2], a, b), (a[:, :, None] * b).sum(1))
    assert SPLIT in explain(main)


def test_float32_with_no_room_to_split(run):
    tile = (32, 32, 908)  # The two operands fill the shared memory of an H100.
    assert "multiply-adds (there is no room" in explain(matmul(*tile, tile, "float32", stages=1))
    if run.target.get("arch", "sm_90a") == "sm_90a":
        check(run, *tile, tile, dtype="float32", stages=1)


@pytest.mark.parametrize("tile", [(64, 64, 64), (128, 256, 128), (256, 128, 128), (64, 32, 320)], ids=str)
def test_float8_keeps_small_terms_beside_a_large_sum(run, tile):
    """The first 128 terms sum to 2^23, beside which tensor cores would drop every later one."""
    rng = np.random.default_rng(3)
    a, b = (rng.integers(-2, 3, shape).astype(FLOAT8) for shape in ((tile[0], 640), (640, tile[1])))
    a[:, :128] = b[:128] = 256
    assert_array_equal(multiply(run, a, b, tile), a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("clears", ["never", "before", "after", "flag"])
def test_float8_sums_move_only_if_they_grow(clears):
    @T.prim_func
    def main(A: T.Tensor((64, 512), FLOAT8), C: T.Tensor((4, 64, 64))):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 128), FLOAT8), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 128], a)
                if clears == "before":
                    T.clear(c)
                T.gemm(a, a, c, transpose_B=True, clear_accum=clears == "flag")
                T.copy(c, C[k, :, :])
                if clears == "after":
                    T.clear(c)

    assert (PROMOTED in explain(main)) == (clears == "never")
    assert PROMOTED not in explain(main, **{"tw.fast_float8_sums": True})
