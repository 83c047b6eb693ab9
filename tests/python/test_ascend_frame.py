"""The Ascend target's file, scalar code, blocks, memory and driver. Calls run on the host implementation."""

import re
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T


def scale(rows, columns, dtype="float32"):
    @T.prim_func
    def scale(x: T.Tensor((rows, columns), dtype), y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(rows) as row:
            tile = T.alloc_shared((columns,), dtype)
            T.copy(x[row, :], tile)
            for i in T.Parallel(columns):
                tile[i] = tile[i] + tile[i]
            T.copy(tile, y[row, :])

    return scale


def refusal(func, target="ascendc"):
    with pytest.raises(tw.CompileError) as caught:
        tw.engine.lower(func, target)
    return str(caught.value)


def test_symbolic_sizes_aliases_and_the_shape_of_the_file():
    kernel = tw.compile(scale(T.symbolic("rows"), 5), target="ascendc -cores=2")
    source = kernel.get_kernel_source()
    assert re.search(r'extern "C" void call\(uint8_t\* \w+, uint8_t\* \w+, int64_t \w+, aclrtStream stream\)', source)
    assert re.search(r'extern "C" __global__ __aicore__ void scale_kernel_\w+\([^)]*\) {\n  KERNEL_TASK_TYPE', source)
    for rows in (0, 1, 4, 11):
        x = np.arange(rows * 5 + 1, dtype=np.float32)[1:].reshape(rows, 5)
        expected, y = 2 * x, np.zeros_like(x)
        kernel(x, y)
        kernel(x, x)
        np.testing.assert_array_equal(y, expected)
        np.testing.assert_array_equal(x, expected)
    explanation = kernel.explain()
    assert explanation.count("for ascendc -arch=a2 -cores=2, where tensors may be unaligned") == 1
    assert "4 vector cores" in explanation and "GPU" not in explanation
    assert "plan-memory" in [dump.name for dump in kernel.ir_after_passes()]


def test_arguments_that_overlap_in_part_give_the_serial_result_or_an_error():
    @T.prim_func
    def step(x: T.Tensor((6, 64), "float32"), y: T.Tensor((6, 64), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((64,), "float32")
            for row in T.Pipelined(6, num_stages=2):
                T.copy(x[row, :], tile)
                T.copy(tile, y[row, :])

    kernel = tw.compile(step, target="ascendc")
    memory = np.arange(7 * 64, dtype=np.float32).reshape(7, 64)
    expected = memory[[1, 2, 3, 4, 5, 6, 6]]
    kernel(memory[1:], memory[:6])
    np.testing.assert_array_equal(memory, expected)
    with pytest.raises(tw.SimulationError, match=r"hazard.*Arguments of this call overlap"):
        kernel(memory[:6], memory[1:])


def test_a_scalar_load_sees_a_store_through_a_parameter_of_another_type():
    @T.prim_func
    def pun(bits: T.Tensor((8,), "int32"), floats: T.Tensor((8,), "float32"), seen: T.Tensor((2,), "int64")):
        with T.Kernel(1):
            seen[0] = bits[3]
            T.fill(floats, 1)
            seen[1] = bits[3]

    bits, seen = np.full(8, 7, np.int32), np.zeros(2, np.int64)
    tw.compile(pun, target="ascendc")(bits, bits.view(np.float32), seen)
    assert seen.tolist() == [7, 0x3F800000]


def test_scalar_code_means_what_it_does_on_the_cpu():
    floats = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 300.7, -3e9, 3e9, 1e19, 1e-40, np.inf, -np.inf, np.nan, 8388607.5]
    whole = [0, 1, -1, 7, -7, 31, 32, 33, 2**31 - 1, -(2**31), 2**24 + 2**16 + 1, -100, 255, 65537, 3, -2]
    count = len(floats)

    @T.prim_func
    def call(
        half: T.Tensor((count,), "float32"),
        stream: T.Tensor((count,), "int32"),
        block_idx: T.float16,
        größe: T.int64,
        call: T.Tensor((count, count, 12), "float32"),
        tw_pipe: T.Tensor((count, count, 14), "int64"),
    ):
        with T.Kernel(count, count, threads=1) as (i, j):
            x, y, a, b = half[i], half[j], stream[i], stream[j]
            call[i, j, 0] = T.floor(x)
            call[i, j, 1] = T.ceil(x)
            call[i, j, 2] = T.round(x)
            call[i, j, 3] = T.trunc(x)
            call[i, j, 4] = T.min(x, y)
            call[i, j, 5] = T.max(x, y)
            call[i, j, 6] = T.abs(x) / y
            call[i, j, 7] = T.cast(x, "float16") * block_idx
            call[i, j, 8] = T.cast(x, "bfloat16") + T.cast(0.1, "bfloat16")
            call[i, j, 9] = T.cast(a, "bfloat16")
            call[i, j, 10] = T.cast(T.cast(a, "uint32"), "float32")
            call[i, j, 11] = T.cast(T.cast(a, "uint64"), "float32")
            tw_pipe[i, j, 0] = a * b + a
            tw_pipe[i, j, 1] = T.if_then_else(b != 0, a // b, 0)
            tw_pipe[i, j, 2] = T.if_then_else(b != 0, a % b, 0)
            tw_pipe[i, j, 3] = a << b
            tw_pipe[i, j, 4] = a >> b
            tw_pipe[i, j, 5] = T.min(T.cast(a, "int64") * b, größe)
            tw_pipe[i, j, 6] = T.cast(x, "int32")
            tw_pipe[i, j, 7] = T.cast(x, "uint8")
            tw_pipe[i, j, 8] = T.cast(x, "int64")
            tw_pipe[i, j, 9] = T.cast(T.cast(x, "uint64"), "int64")
            tw_pipe[i, j, 10] = T.popcount(a)
            tw_pipe[i, j, 11] = T.clz(a)
            tw_pipe[i, j, 12] = T.isinf(x) or T.isnan(y)
            tw_pipe[i, j, 13] = T.reinterpret(x, "int32")

    arguments = np.array(floats, np.float32), np.array(whole, np.int32), 1.1, 2**40
    kernel = tw.compile(call, out_idx=[4, 5], target="ascendc")
    assert len(re.findall(r"\bcall\b", kernel.get_kernel_source())) == 1
    assert kernel.get_kernel_source().isascii()
    got, expected = kernel(*arguments), tw.compile(call, out_idx=[4, 5], target="cpu")(*arguments)
    np.testing.assert_array_equal(got[0], expected[0])
    np.testing.assert_array_equal(np.signbit(got[0][:14, :14, :4]), np.signbit(expected[0][:14, :14, :4]))
    np.testing.assert_array_equal(got[1], expected[1])


def test_kernels_share_scratch_and_scalars_reach_global_memory():
    n = T.symbolic("n")

    @T.prim_func
    def staged(x: T.Tensor((n,), "int32"), y: T.Tensor((n,), "int32"), total: T.Tensor((1,), "int32")):
        middle = T.alloc_global((n,), "int32")
        with T.Kernel(n, threads=1) as i:
            middle[i] = x[i] + 1
            middle[i] = middle[i] * 2
        with T.Kernel(n, threads=1) as i:
            y[i] = middle[n - 1 - i]
            T.atomic_add(total[0], middle[i])

    kernel = tw.compile(staged, out_idx=[1], target="ascendc")
    for size in (3, 300, 50):
        x, total = np.arange(size, dtype=np.int32), np.zeros(1, np.int32)
        np.testing.assert_array_equal(kernel(x, total), (x[::-1] + 1) * 2)
        assert total[0] == size * (size + 1)


def test_each_block_of_a_symbolic_grid_runs_once():
    m, n = T.symbolic("m"), T.symbolic("n")

    @T.prim_func
    def mark(y: T.Tensor((m, n, 3), "int32")):
        with T.Kernel(m, n, 3, threads=1) as (i, j, k):
            T.atomic_add(y[i, j, k], i * 100 + j * 10 + k + 1)

    kernel = tw.compile(mark, target="ascendc -cores=4")
    for shape in [(1, 1, 3), (7, 5, 3), (0, 5, 3)]:
        y, (i, j, k) = np.zeros(shape, np.int32), np.indices(shape)
        kernel(y)
        np.testing.assert_array_equal(y, i * 100 + j * 10 + k + 1)


def test_a_fault_in_any_kernel_is_raised():
    @T.prim_func
    def stuck(y: T.Tensor((2,), "int32")):
        with T.Kernel(1, is_npu=True) as (_, half), T.Scope("V"):
            T.wait_cross_flag(3)
        with T.Kernel(1, is_npu=True) as (_, half):
            y[half] = 1

    with pytest.raises(tw.SimulationError, match="deadlock"):
        tw.compile(stuck)(np.zeros(2, np.int32))


def in_turn(elements):
    @T.prim_func
    def in_turn(x: T.Tensor((2, elements), "float32"), y: T.Tensor((2, elements), "float32")):
        with T.Kernel(1):
            first = T.alloc_shared((elements,), "float32")
            second = T.alloc_shared((elements,), "float32")
            T.copy(x[0, :], first)
            T.copy(first, y[0, :])
            T.copy(x[1, :], second)
            T.copy(second, y[1, :])

    return in_turn


def test_addresses_are_reused_only_when_they_must_be():
    def offsets(elements):
        source = tw.engine.lower(in_turn(elements), "ascendc").kernel_source
        return re.findall(rf"GetWithOffset<float>\({elements}, (\d+)\)", source)

    assert offsets(1024) == ["0", "4096"]
    assert offsets(47040) == ["0", "0"]
    message = refusal(in_turn(47048))
    assert "188192 bytes of UB at once, but it has 188160: 'first' takes 188192, 'second' takes 188192" in message
    assert "first = T.alloc_shared" in message


def test_what_the_hardware_lacks_is_refused_at_its_line():
    @T.prim_func
    def by_thread(y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            y[T.get_thread_binding()] = 1

    @T.prim_func
    def largest(x: T.Tensor((8,), "int32"), y: T.Tensor((1,), "int32")):
        with T.Kernel(8, threads=1) as i:
            x[i] = T.atomic_max(y[0], x[i], return_prev=True)

    @T.prim_func
    def external(y: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1):
            y[0] = T.call_extern("float32", "cbrtf", y[0])

    @T.prim_func
    def deep(y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            table = T.alloc_local((5000,), "int32")
            table[y[0]] = 1
            y[0] = table[0]

    for func, reason, line in [
        (deep, "20000 bytes of the stack", "table = T.alloc_local"),
        (scale(4, 8, "float64"), "have no float64", "T.copy(x[row, :], tile)"),
        (by_thread, "32 threads", "y[T.get_thread_binding()] = 1"),
        (largest, "only atomic", "x[i] = T.atomic_max"),
        (external, "'cbrtf'", "T.call_extern"),
    ]:
        message = refusal(func)
        assert reason in message and line in message and "test_ascend_frame.py:" in message


def test_variants_have_different_kernel_names():
    def name(columns):
        return re.findall(r"__aicore__ void (\w+)", tw.engine.lower(scale(4, columns), "ascendc").kernel_source)

    assert name(8) == name(8) != name(16)


def test_targets():
    assert repr(tw.resolve_target({"kind": "ascendc", "arch": "A3", "cores": 24})) == "ascendc -arch=a3 -cores=24"
    for text, reason in [
        ("pto", "does not emit PTO"),
        ("ascendc -arch=a5", "a2 and a3"),
        ("ascendc -cores=0", "from 1 to 24"),
        ("ascendc -cores=2x", "from 1 to 24"),
    ]:
        with pytest.raises(tw.CompileError, match=reason):
            tw.resolve_target(text)


def test_the_cache_and_what_needs_a_device(tmp_path, monkeypatch):
    first, kernel = (tw.compile(scale(3, 24), target="ascendc") for _ in range(2))
    assert kernel.from_cache
    assert (kernel.get_kernel_source(), kernel.explain()) == (first.get_kernel_source(), first.explain())
    assert not tw.compile(scale(3, 24), target="ascendc -cores=7").from_cache
    with pytest.raises(tw.DeviceError, match="cannot be exported"):
        kernel.export(tmp_path / "scale")
    with pytest.raises(tw.DeviceError, match="cannot be profiled"):
        kernel.get_profiler()
    with pytest.raises(tw.DeviceError, match="cannot be tuned"):
        tw.autotune(configs=[{"columns": 8}, {"columns": 16}])(tw.jit(scale, target="ascendc"))(4)
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    with pytest.raises(tw.DeviceError, match="needs a C\\+\\+ compiler"):
        kernel.run_once()


SCRIPT = """
import tilelang
import tilelang.language as T

@T.prim_func
def clear(y: T.Tensor((2, 8), "float32")):
    with T.Kernel(1, is_npu=True) as (block, half):
        y[half, 0] = 0

tilelang.disable_cache()
with tilelang.tvm.transform.PassContext(opt_level=3, config={"tl.ascend_auto_sync": True}):
    print(tilelang.engine.lower(clear).kernel_source)
"""


def test_a_script_that_names_no_target(tmp_path):
    (tmp_path / "clear.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tilewright", "run", tmp_path / "clear.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "<<<2, nullptr, stream>>>" in output
