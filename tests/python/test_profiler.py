"""The timer, made-up inputs, the comparison, and the counts of work."""

import time

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from examples.gemm import matmul
from tilewright import _copies, _core
from tilewright.kernel import KernelParam, params_of
from tilewright.profiler import TensorSupplyType, do_bench, get_tensor_supply
from tilewright.testing import torch_assert_close

BACKENDS = ["event", "cupti", "cudagraph"]
BRIEFLY = {"n_warmup": 1, "n_repeat": 3}


def shift(n=256, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 128)) as b:
            for i in T.Parallel(128):
                Y[b * 128 + i] = X[b * 128 + i] * 2 + 1

    return main


def test_counts_of_runs_override_the_budgets():
    calls = []
    do_bench(lambda: calls.append(1), warmup=1e9, rep=1e9, _n_warmup=3, _n_repeat=7, target="cpu")
    assert len(calls) == 1 + 3 + 7


@pytest.mark.parametrize("backend", BACKENDS)
def test_times_are_in_milliseconds(backend):
    assert do_bench(lambda: time.sleep(0.002), 0, 0, backend=backend, target="cpu") >= 2


def test_return_modes_and_quantiles():
    def bench(**options):
        pauses = iter([0, 0, 0, 0, 0.03])
        return do_bench(lambda: time.sleep(next(pauses)), _n_warmup=1, _n_repeat=3, target="cpu", **options)

    assert bench(return_mode="max") >= 30 and bench() >= 10
    least, middle, between, most = bench(quantiles=[0, 0.5, 0.75, 1])
    assert least <= middle <= most and between == pytest.approx((middle + most) / 2)
    assert all(isinstance(bench(**options), float) for options in ({"quantiles": [0.5]}, {"return_mode": "median"}))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "clock"}, "event, cupti, cudagraph"),
        ({"return_mode": "all"}, "mean, min, median, max"),
        ({"rep": -1}, "at least 0"),
        ({"warmup": float("nan")}, "at least 0"),
        ({"_n_repeat": 10**9}, "from 0 to 1000000"),
        ({"quantiles": [50], "rep": 0, "warmup": 0}, "from 0 to 1"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        do_bench(int, target="cpu", **options)


def test_an_error_of_the_timed_function_comes_through():
    with pytest.raises(ZeroDivisionError):
        do_bench(lambda: 1 / 0, target="cpu")


@pytest.mark.parametrize(
    ("supply", "mean", "deviation", "bound"),
    [
        ("Auto", 0, 3**-0.5, 1),
        ("Uniform", 0, 3**-0.5, 1),
        ("Integer", 0, 2**0.5, 2),
        ("Randn", 0, 1, 7),
        ("Normal", -1, 1, 8),
        ("Zero", 0, 0, 0),
        ("One", 1, 0, 1),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_supplies(supply, mean, deviation, bound, dtype):
    array = get_tensor_supply(TensorSupplyType[supply], target="cpu")(KernelParam("X", dtype, (300, 500)))
    values = _copies.to_numpy(array)
    assert values.shape == (300, 500) and values.dtype == dtype
    values = values.astype(np.float64)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.02) and abs(values).max() <= bound


def test_supplies_of_integers_and_packed_types():
    def values(dtype):
        array = get_tensor_supply(TensorSupplyType.Auto, target="cpu")(KernelParam("X", dtype, (20, 50)))
        return _copies.to_numpy(array)

    assert set(values("int64").flat) == {-2, -1, 0, 1, 2} and set(values("uint8").flat) == {0, 1, 2}
    assert set(values("bool").view(np.uint8).flat) == {0, 1}
    packed = values("uint4")
    assert packed.shape == (20, 25) and set((packed >> 4).flat) == set((packed & 15).flat) == {0, 1, 2}


def test_each_input_differs_but_the_series_repeats():
    param = KernelParam("X", "float32", (100,))
    first, second = ([*map(get_tensor_supply(TensorSupplyType.Randn, target="cpu"), [param] * 2)] for _ in range(2))
    assert (first[1] == second[1]).all() and not (first[0] == first[1]).any()


def test_large_comparisons_find_the_one_wrong_element():
    want = np.random.default_rng(0).normal(size=(400, 500)).astype("bfloat16")
    got = want.astype(np.float32)
    torch_assert_close(got, want, 0, 0, 0)
    got[399, 7] = np.nan
    with pytest.raises(AssertionError, match=r"1 of 200000 .* at \(399, 7\), the result is nan"):
        torch_assert_close(got, want, max_mismatched_ratio=1)


def test_extreme_values_hide_no_error():
    with pytest.raises(AssertionError, match="9007199254740993"):
        torch_assert_close(np.array([2**53 + 1]), np.array([2**53]), 0, 0, 0)
    with pytest.raises(AssertionError, match="1 of them grossly"):
        torch_assert_close(np.array([1e200, -1e200]), np.array([1e200, 1e200]), max_mismatched_ratio=1)
    with pytest.raises(AssertionError, match="1 of them grossly"):
        torch_assert_close(np.array([np.inf, -np.inf]), np.array([np.inf, np.inf]), max_mismatched_ratio=1)


def test_assert_allclose(run):
    profiler = run.compile(shift(), -1).get_profiler()
    profiler.assert_allclose(lambda x: x * 2 + 1)

    def off_by(error):
        def reference(x):
            y = x * 2 + 1
            y[5] += error
            return y

        return reference

    profiler.assert_allclose(off_by(0.06))
    for error, ratio in ((0.06, 0), (5, 1), (float("nan"), 1)):
        with pytest.raises(AssertionError, match=r"1 of 256 elements differ.* at \(5,\), 'Y' is"):
            profiler.assert_allclose(off_by(error), max_mismatched_ratio=ratio)
    with pytest.raises(ValueError, match=r"gives 0 result.* has 1 to check"):
        profiler.assert_allclose(lambda x: None)


def test_nd_arrays_are_copied_for_the_reference(run):
    x = tw.nd.array(np.ones(256, np.float32), run.kind)

    def reference(copy):
        result = copy.numpy() * 2 + 1
        copy[:] = np.zeros(256, np.float32)
        return result

    run.compile(shift(), [1]).get_profiler().assert_allclose(reference, [x])
    assert (x.numpy() == 1).all()


def test_assert_allclose_of_a_kernel_that_writes_its_arguments(run):
    def update(x, y):
        y[...] = x * 2 + 1

    profiler = run.compile(shift()).get_profiler(TensorSupplyType.Integer)
    profiler.assert_allclose(update)
    y = np.zeros(256, np.float32)
    run.call(lambda *arrays: profiler.assert_allclose(lambda x, y: x * 2 + 1, arrays), y + 3, y)
    assert not y.any()
    with pytest.raises(AssertionError):
        profiler.assert_allclose(lambda x, y: None)


def test_dynamic_shapes_need_inputs(run):
    profiler = run.compile(shift(T.dynamic("n")), -1).get_profiler()
    with pytest.raises(tw.ArgumentError, match=r"'X'.* dynamic shape.* input_tensors"):
        profiler.do_bench()
    times = []
    run.call(lambda x: times.append(profiler.do_bench(input_tensors=[x], **BRIEFLY)), np.ones(9, np.float32))
    assert times[0] > 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_profiler_times_the_kernel_or_another_function(run, backend):
    profiler, shapes = run.compile(shift(), -1).get_profiler(), set()
    assert profiler.do_bench(backend=backend, **BRIEFLY) > 0
    assert profiler.do_bench(lambda x: shapes.add(tuple((x + 1).shape)), backend=backend, **BRIEFLY) > 0
    assert shapes == {(256,)}


@pytest.mark.parametrize("backend", ["cupti", "cudagraph"])
def test_timing_no_work_on_a_gpu_is_an_error(run, backend):
    if run.kind != "cuda":
        pytest.skip("needs --target cuda")
    with pytest.raises(tw.DeviceError, match="no work"):
        run.compile(shift(), -1).get_profiler().do_bench(lambda x: None, backend=backend)


def test_report(run):
    profiler = run.compile(matmul(128, 256, 64, dtype="float16"), -1).get_profiler()
    if run.kind == "sim":
        with pytest.raises(ValueError, match="simulator has no limits"):
            profiler.report()
        return
    report = profiler.report(**BRIEFLY)
    assert (report.flops, report.bytes) == (2 * 128 * 256 * 64, 2 * (128 * 64 + 64 * 256 + 128 * 256)) and report.exact
    assert report.flop_rate == pytest.approx(report.flops / report.milliseconds * 1e3)
    assert report.peak_flop_rate > 0 and report.peak_byte_rate > 0 and "FLOP/s (" in str(report)


def test_an_analysis_needs_no_call():
    analysis = tw.profiler.Analyzer.analysis(matmul(128, 256, 64, dtype="float16"), "cpu")
    flops, moved = 2 * 128 * 256 * 64, 2 * (128 * 64 + 64 * 256 + 128 * 256)
    assert (analysis.total_flops, analysis.total_global_bytes) == (flops, moved)
    seconds = max(flops / analysis.expected_tflops / 1e12, moved / analysis.expected_bandwidth_GBps / 1e9)
    assert analysis.estimated_time == pytest.approx(seconds)
    with pytest.raises(tw.ArgumentError, match="depends on the size 'n'"):
        tw.profiler.Analyzer.analysis(shift(T.dynamic("n")), "cpu")


def work_of(func, *inputs):
    return _core.count_work(func.function, _copies.arguments_for(params_of(func), [], inputs, data=False))


def test_work_follows_triangular_loops_scalars_and_dynamic_sizes():
    n = T.dynamic("n")

    @T.prim_func
    def causal(X: T.Tensor((n, 16), "float16"), Y: T.Tensor((n, 16), "float32"), skipped: T.int32):
        with T.Kernel(T.ceildiv(n, 16)) as b:
            x, y = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.clear(y)
            steps = b + 1
            for k in T.Pipelined(steps):
                if k >= skipped:
                    T.copy(X[k * 16, 0], x)
                    T.gemm(x, x, y)
            for i, j in T.Parallel(16, 16):
                Y[b * 16 + i, j] = T.exp(y[i, j]) * 3

    work = work_of(causal, np.zeros((160, 16), np.float16), np.zeros((160, 16), np.float32), 1)
    assert (work.product_operations, work.product_dtype) == (45 * 2 * 16**3, "float16") and work.exact
    assert (work.other_operations, work.bytes) == (2 * 160 * 16, 160 * 16 * (2 + 4))


def test_work_that_depends_on_data_is_an_estimate():
    @T.prim_func
    def gather(Table: T.Tensor((1000, 8), "float32"), Rows: T.Tensor((4,), "int32"), Y: T.Tensor((4, 8), "float32")):
        with T.Kernel(4) as b:
            if Rows[b] >= 0:
                T.copy(Table[Rows[b], :], Y[b, :])

    work = work_of(gather, np.zeros((1000, 8), np.float32), np.zeros(4, np.int32), np.zeros((4, 8), np.float32))
    assert work.bytes == 4 * (32 + 4 + 32) and not work.exact
