"""Double buffers and the flags between an Ascend core's pipes, checked by the host implementation."""

import ctypes
import itertools
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

BF16 = ml_dtypes.bfloat16
EXAMPLES = Path(__file__).parents[2] / "examples"
HOST = Path(tw.__file__).parent / "ascend_host"
FLAG = re.compile(r"AscendC::(?:Set|Wait)Flag<AscendC::HardEvent::(\w+)>\((.*)\);")
SWITCH = """
#include <cstring>
extern "C" { char skipped_event[16]; int skipped_id; int skips; }
static bool is_skipped(const char* event, int id) {
  return id == skipped_id && std::strcmp(event, skipped_event) == 0 && ++skips;
}
"""


class Mutants:
    """An emitted file, with a switch that takes out the sets and waits of one flag."""

    def __init__(self, source, folder):
        self.events = sorted({event for event, _ in FLAG.findall(source)})
        (folder / "kernel.cpp").write_text(SWITCH + FLAG.sub(r'if (!is_skipped("\1", \2)) \g<0>', source))
        options = ["-std=c++17", "-DASCENDC_CPU_DEBUG=1", "-shared", "-fPIC", f"-I{HOST}/include", f"-L{HOST}/lib"]
        libraries = ["-ltilewright_ascend_host", f"-Wl,-rpath,{HOST}/lib"]
        subprocess.run(["c++", *options, "kernel.cpp", "-o", "kernel.so", *libraries], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "kernel.so"))
        self.library.tw_ascend_host_take_fault.restype = ctypes.c_char_p
        self.library.tw_ascend_host_statistic.restype = ctypes.c_double
        self.skips = ctypes.c_int.in_dll(self.library, "skips")

    def fault(self, arguments, event="", flag=0):
        (ctypes.c_char * 16).in_dll(self.library, "skipped_event").value = event.encode()
        ctypes.c_int.in_dll(self.library, "skipped_id").value = flag
        self.library.call(
            *(ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in arguments), None
        )
        fault = self.library.tw_ascend_host_take_fault()
        self.library.aclrtSynchronizeStream(None)
        return fault and fault.decode()

    def overlap(self, pipe):
        """The share of the time of the loads or of that pipe, whichever is less, in which both were busy."""
        statistic = self.library.tw_ascend_host_statistic
        return statistic(b"overlap") / min(statistic(b"busy.MTE2"), statistic(f"busy.{pipe}".encode()))

    def assert_each_flag_is_needed(self, *calls):
        for event in self.events:
            # An event's ids count up from 0.
            for flag in range(6):
                self.skips.value = 0
                if not any("hazard" in (self.fault(arguments, event, flag) or "") for arguments in calls):
                    assert flag > 0 and not self.skips.value, f"{event} {flag} is not needed"
                    break


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def rope(width=64, most=4096):
    @T.prim_func
    def rope(
        x_in: T.Tensor((1, most * 576), "bfloat16"),
        sin: T.Tensor((most, width), "bfloat16"),
        cos: T.Tensor((most, width), "bfloat16"),
        x_out: T.Tensor((1, most * 576), "bfloat16"),
        rows: T.int32,
        stride: T.int32,
    ):
        with T.Kernel(1, is_npu=True) as (_, vid), T.Scope("V"):
            share = (rows + 1) // 2
            offsets = T.alloc_ub((width,), "uint32")
            signs = T.alloc_ub((width,), "float32")
            for j in T.serial(width):
                offsets[j] = 4 * (j ^ 1)
                signs[j] = T.if_then_else(j % 2 == 0, -1.0, 1.0)
            x16, s16, c16, out = [T.alloc_ub((width,), "bfloat16") for _ in range(4)]
            x, s, c, swapped = [T.alloc_ub((width,), "float32") for _ in range(4)]
            for step in T.serial(T.min(share, rows - vid * share)):
                row = vid * share + step
                T.copy(x_in[0, row * stride], x16)
                T.copy(sin[row, :], s16)
                T.copy(cos[row, :], c16)
                T.tile.cast(x, x16, "CAST_NONE", width)
                T.tile.cast(s, s16, "CAST_NONE", width)
                T.tile.cast(c, c16, "CAST_NONE", width)
                T.tile.mul(s, s, signs)
                T.tile.gather(swapped, x, offsets, 0)
                T.tile.mul(x, x, c)
                T.tile.mul(swapped, swapped, s)
                T.tile.add(x, x, swapped)
                T.tile.cast(out, x, "CAST_RINT", width)
                T.copy(out, x_out[0, row * stride])

    return rope


def gemm(m, n, k, stages, tile=64):
    @T.prim_func
    def gemm(a: T.Tensor((m, k), "float16"), b: T.Tensor((k, n), "float16"), c: T.Tensor((m, n), "float16")):
        with T.Kernel(T.ceildiv(n, tile), T.ceildiv(m, tile)) as (bx, by):
            left = T.alloc_shared((tile, tile), "float16")
            right = T.alloc_shared((tile, tile), "float16")
            total = T.alloc_fragment((tile, tile), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile), num_stages=stages):
                T.copy(a[by * tile, step * tile], left)
                T.copy(b[step * tile, bx * tile], right)
                T.gemm(left, right, total)
            T.copy(total, c[by * tile, bx * tile])

    return gemm


@pytest.mark.parametrize("shape, stages", [((128, 128, 384), 3), ((100, 100, 300), 2)], ids=["even", "ragged"])
def test_gemm_needs_each_flag_and_overlaps(tmp_path, shape, stages):
    m, n, k = shape
    source = tw.engine.lower(gemm(T.symbolic("m"), n, k, stages), "ascendc -cores=1").kernel_source
    assert "PIPE_ALL" not in source
    mutants = Mutants(source, tmp_path)
    a, b, c = normal(m, k, dtype=np.float16), normal(k, n, dtype=np.float16, seed=1), np.zeros((m, n), np.float16)
    arguments = [a, b, c, ctypes.c_int64(m)]
    assert mutants.fault(arguments) is None
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), rtol=1e-3, atol=1e-3)
    assert mutants.overlap("M") > 0.8
    mutants.assert_each_flag_is_needed(arguments)


def test_rope_with_clipped_rows_needs_each_flag_and_overlaps_in_place(tmp_path):
    source = tw.engine.lower(rope()).kernel_source
    assert "PIPE_ALL" not in source
    mutants = Mutants(source, tmp_path)
    x, sin, cos = normal(41, 576, dtype=BF16), normal(41, 64, dtype=BF16, seed=1), normal(41, 64, dtype=BF16, seed=2)
    wide = x[:, :64].astype(np.float32)
    swapped = np.stack([-wide[:, 1::2], wide[:, ::2]], -1).reshape(wide.shape)
    for rows in (0, 1, 41):
        result, expected = x.copy(), x.copy()
        expected[:rows, :64] = (wide * cos.astype(np.float32) + swapped * sin.astype(np.float32))[:rows]
        arguments = [result, sin, cos, result, rows, 576]
        assert mutants.fault(arguments) is None
        np.testing.assert_array_equal(result, expected)
    assert mutants.overlap("V") > 0.8
    # Rows that start before the tensor take a path of their own.
    backwards = [x.copy(), sin, cos, x.copy(), 6, -25]
    assert mutants.fault(backwards) is None
    mutants.assert_each_flag_is_needed(arguments, backwards)


@pytest.mark.parametrize("head_dim, rope_dim", [(576, 64), (128, 128)])
def test_the_example_rope_needs_each_flag_and_overlaps(tmp_path, head_dim, rope_dim):
    script = EXAMPLES / "ascend/rope.py"
    options = ["--output", "rope.cpp", f"--head-dim={head_dim}", f"--rope-dim={rope_dim}", "--skip-ref-check"]
    subprocess.run([sys.executable, "-m", "tilewright", "run", script, *options], cwd=tmp_path, check=True)
    source = (tmp_path / "rope.cpp").read_text()
    assert "PIPE_ALL" not in source
    mutants = Mutants(source, tmp_path)
    rows = 48 * 8
    x, angles = normal(rows, head_dim, dtype=BF16), normal(rows, rope_dim, dtype=BF16)
    arguments = [x, angles, angles, x, rows, head_dim]
    assert mutants.fault(arguments) is None
    assert mutants.overlap("V") > 0.7
    mutants.assert_each_flag_is_needed(arguments)


def test_cores_that_share_flags_between_hand_overs_drain_no_pipes():
    example = runpy.run_path(str(EXAMPLES / "attention_backward.py"))["attention_backward"]
    source = tw.engine.lower(example.get_tir(2, 256, 64), "ascendc").kernel_source
    assert "CrossCoreSetFlag" in source and "PIPE_ALL" not in source


def test_only_tiles_that_hand_nothing_on_and_that_fit_get_copies():
    @T.prim_func
    def sums(x: T.Tensor((8, 8192), "float32"), y: T.Tensor((8, 8192), "float32")):
        with T.Kernel(1):
            fresh = T.alloc_shared((8192,), "float32")
            total = T.alloc_shared((8192,), "float32")
            halves = T.alloc_shared((2, 8), "float32")
            T.clear(total)
            for row in T.Pipelined(8, num_stages=5):
                T.copy(x[row, :], fresh)
                for j in T.Parallel(8192):
                    total[j] += fresh[j]
                T.copy(total, y[row, :])
            for row in T.serial(8):
                T.copy(x[row, :8], halves[row % 2, :])
                if row > 0:
                    T.copy(halves[1 - row % 2, :], y[row, :8])

    kernel = tw.compile(sums, target="ascendc")
    assert re.findall(r"'(\w+)' has (\d) cop", kernel.explain()) == [("fresh", "3")]
    x, y = normal(8, 8192), np.zeros((8, 8192), np.float32)
    expected = np.cumsum(x, 0)
    expected[1:, :8] = x[:-1, :8]
    kernel(x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    "start",
    [lambda row, stride: row * stride, lambda row, _: row * 8, lambda _, stride: 24],
    ids=["strided", "dense", "fixed"],
)
def test_a_step_may_read_what_the_last_stored_through_another_parameter(start):
    @T.prim_func
    def shift(x: T.Tensor((72,), "float32"), y: T.Tensor((72,), "float32"), stride: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared((8,), "float32")
            for row in T.Pipelined(8, num_stages=3):
                T.copy(x[start(row, stride)], tile)
                for j in T.Parallel(8):
                    tile[j] += 1
                T.copy(tile, y[(row + 1) * stride])

    x = normal(72)
    expected = x.copy()
    for row in range(8):
        expected[8 * row + 8 :][:8] = expected[start(row, 8) :][:8] + 1
    tw.compile(shift, target="ascendc")(x, x, 8)
    np.testing.assert_array_equal(x, expected)


class RandomProgram:
    """The text of a kernel with nested loops, branches and jumps over a few tiles. Each block owns 12 rows."""

    def __init__(self, seed, width):
        self.random = random.Random(seed)
        self.width = width
        self.names = itertools.count()
        self.lines = [
            "import tilewright.language as T",
            f"Rows = T.Tensor((T.symbolic('blocks'), 12, {width}), 'float32')",
            "@T.prim_func",
            "def program(x: Rows, y: Rows, n: T.int32):",
            "  with T.Kernel(x.shape[0], threads=1) as block:",
        ]
        self.block(2, [], [], 9)

    def say(self, depth, line):
        self.lines.append("  " * depth + line)

    def index(self, steps, limit):
        step = self.random.choice([*steps, *steps, "n", "1"])
        return (
            f"({step} + {self.random.randrange(limit)}) % {limit}"
            if limit < 8
            else f"{step} + {self.random.randrange(3)}"
        )

    def rows(self, steps, count):
        first = self.index(steps, 8)
        return f"{self.random.choice('xy')}[block, {first} : {first} + {count}, :]"

    def condition(self, steps, tiles):
        if self.random.random() < 0.25:
            return f"{self.random.choice(tiles)}[0, 1] > 0"
        return f"{self.index(steps, 3)} == 0"

    def block(self, depth, tiles, steps, length):
        tiles = list(tiles)
        for position in range(length):
            if not tiles or (len(tiles) < 5 and self.random.random() < (0.7 if position == 0 else 0.1)):
                tiles.append(f"t{next(self.names)}")
                self.say(depth, f"{tiles[-1]} = T.alloc_shared((2, {self.width}), 'float32')")
                self.say(depth, f"T.copy({self.rows(steps, 2)}, {tiles[-1]})")
            self.statement(depth, tiles, steps)
        self.say(depth, f"T.copy({tiles[-1]}, {self.rows(steps, 2)})")

    def statement(self, depth, tiles, steps):
        choose = self.random.choice
        a, b, c = (choose(tiles + tiles[-1:]) for _ in range(3))
        kinds = ["load", "store", "row", "add", "add", "element"] + ["for", "for", "if"] * (depth < 5)
        match choose(kinds + ["jump"] * bool(steps)):
            case "load":
                self.say(depth, f"T.copy({self.rows(steps, 2)}, {a})")
            case "store":
                self.say(depth, f"T.copy({a}, {self.rows(steps, 2)})")
            case "row":
                self.say(
                    depth, f"T.copy({choose('xy')}[block, {self.index(steps, 8)}, :], {a}[{self.index(steps, 2)}, :])"
                )
            case "add":
                self.say(depth, f"for i, j in T.Parallel(2, {self.width}):")
                self.say(depth + 1, f"{a}[i, j] = {b}[i, j] - {c}[i, j] * 0.5")
            case "element":
                self.say(depth, f"{a}[{self.index(steps, 2)}, 1] = {b}[{self.index(steps, 2)}, 2]")
            case "jump":
                self.say(depth, f"if {self.condition(steps, tiles)}:")
                self.say(depth + 1, choose(["break", "continue"]))
            case "if":
                for head in [f"if {self.condition(steps, tiles)}:", "else:"][: choose([1, 2])]:
                    self.say(depth, head)
                    self.block(depth + 1, tiles, steps, choose([1, 2]))
            case "for":
                step, count = f"k{next(self.names)}", choose(["2", "3", "5", "T.min(n, 5)"])
                loop = choose([f"serial({count})", f"serial(1, {count})", f"Pipelined({count}, num_stages=3)"])
                self.say(depth, f"for {step} in T.{loop}:")
                self.block(depth + 1, tiles, [*steps, step], choose([1, 2, 4]))


def check_random_program(folder, seed, width):
    path = folder / f"program{seed}.py"
    path.write_text("\n".join(RandomProgram(seed, width).lines) + "\n")
    program = runpy.run_path(str(path))["program"]
    kernels = [tw.compile(program, target=target) for target in ("ascendc -cores=1", "cpu")]
    for n, is_in_place in [(0, False), (1, True), (4, False), (5, True)]:
        results = []
        for kernel in kernels:
            x, y = normal(2, 5 if width < 100 else 1, 12, width, seed=n)
            kernel(x, x if is_in_place else y, n)
            results.append((x, y))
        np.testing.assert_array_equal(*results)


# The wide tiles fit only by sharing addresses.
@pytest.mark.parametrize("seed, width", [(0, 16), (1, 16), (2, 16), (3, 3072)])
def test_random_programs_mean_what_they_do_on_the_cpu(tmp_path, seed, width):
    check_random_program(tmp_path, seed, width)
