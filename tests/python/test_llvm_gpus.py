"""The nvptx and rocm targets, as far as they can be checked without a GPU. `--target nvptx` runs the other tests."""

import os
import re
import shutil
import struct
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T
from generator.compare import TARGETS, compare
from generator.generate import generate

NVPTX = "nvptx -mcpu=sm_90"


def output_of(tool, *args):
    names = [*(f"{tool}-{version}" for version in range(19, 23)), tool, f"/usr/local/cuda/bin/{tool}"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip(f"{tool} is not installed")
    result = subprocess.run([path, *args], capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


@T.prim_func
def softmax_of_product(
    A: T.Tensor((256, 128), "float16"),
    B: T.Tensor((128, 64), "float16"),
    P: T.Tensor((256, 64), "float32"),
    Total: T.Tensor((1,), "float32"),
):
    with T.Kernel(8, threads=128) as block:
        a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 64), "float16")
        c, sums = T.alloc_fragment((32, 64), "float32"), T.alloc_fragment((32,), "float32")
        T.clear(c)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(A[block * 32, k * 32], a)
            T.copy(B[k * 32, 0], b)
            T.gemm(a, b, c)
        for i, j in T.Parallel(32, 64):
            c[i, j] = T.exp(c[i, j])
        T.reduce_sum(c, sums, dim=1)
        for i, j in T.Parallel(32, 64):
            P[block * 32 + i, j] = c[i, j] / sums[i]
    with T.Kernel(1, threads=256):
        for i, j in T.Parallel(256, 64):
            T.atomic_add(Total[0], P[i, j])


def elementwise(function, dtype, size=256):
    @T.prim_func
    def main(X: T.Tensor((size,), dtype), Y: T.Tensor((size,), dtype), Z: T.Tensor((size,), dtype)):
        with T.Kernel(T.ceildiv(size, 128)) as block:
            for i in T.Parallel(128):
                Z[block * 128 + i] = function(X[block * 128 + i], Y[block * 128 + i])

    return main


@pytest.fixture(scope="module")
def code_object(tmp_path_factory):
    path = tmp_path_factory.mktemp("rocm") / "kernel.hsaco"
    tw.compile(softmax_of_product, target="rocm").save_kernel_binary(path)
    return path


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ("nvptx -mcpu=sm_90", "nvptx -arch=sm_90"),
        ("nvptx -arch=sm_90a", "nvptx -arch=sm_90"),
        ("nvptx -mtriple=nvptx64-nvidia-cuda -mcpu=sm_86", "nvptx -arch=sm_86"),
        ("rocm -mcpu=gfx942 -mtriple=amdgcn-amd-amdhsa", "rocm -arch=gfx942"),
        ("hip", "rocm -arch=gfx942"),
        ({"kind": "hip", "mcpu": "gfx942"}, "rocm -arch=gfx942"),
    ],
)
def test_spellings(spelling, meaning):
    assert repr(tw.resolve_target(spelling)) == repr(tw.resolve_target(meaning)) == meaning


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("rocm -mcpu=gfx1100", "supported is gfx942, not 'gfx1100'"),
        ("nvptx -mcpu=gfx942", "'gfx942' is not a CUDA architecture"),
        ("nvptx -mcpu=sm_90 -mtriple=nvptx-nvidia-cuda", "triple is nvptx64-nvidia-cuda"),
    ],
)
def test_bad_spellings(spelling, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.resolve_target(spelling)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_ptx_has_only_general_instructions_and_assembles(arch, tmp_path):
    kernel = tw.compile(softmax_of_product, target=f"nvptx -mcpu={arch}")
    assert 'target triple = "nvptx64-nvidia-cuda"' in kernel.get_kernel_source()
    ptx = kernel.get_kernel_binary().decode()
    assert all(word in ptx for word in ("shfl.sync.bfly", "ld.shared", "ld.global.nc.v4", "atom.global.add.f32"))
    assert not re.search(r"\bmma\b|wgmma|cp\.async|ldmatrix|griddepcontrol|\.local", ptx)
    kernel.save_kernel_binary(tmp_path / "kernel.ptx")
    output_of("ptxas", f"-arch={arch}", tmp_path / "kernel.ptx", "-o", os.devnull)


def test_float64_functions_come_from_libdevice():
    ptx = tw.compile(elementwise(T.pow, "float64"), target=NVPTX).get_kernel_binary().decode()
    assert "fma.rn.f64" in ptx
    assert ".extern .func" not in ptx


def test_a_code_object_is_a_linked_shared_object(code_object):
    text = output_of("llvm-readelf", "--all", "--wide", code_object)
    assert all(part in text for part in ("DYN (Shared object file)", "AMDGPU - HSA", "There are no relocations"))
    assert re.search(r"Flags: +\w+, gfx942", text)
    assert text.count(" UND ") == 1  # The null symbol.
    # A loader finds symbols through the hash table.
    hashed = output_of("llvm-readelf", "--hash-symbols", code_object)
    assert len(re.findall(r"GLOBAL +PROTECTED", hashed)) == 4


def test_metadata_describes_each_kernel(code_object):
    notes = output_of("llvm-readelf", "--notes", code_object)

    def values(key):
        return [int(value) for value in re.findall(rf"\.{key}: +(\d+)", notes)]

    assert "amdgcn-amd-amdhsa--gfx942" in notes
    assert values("wavefront_size") == [64, 64]
    assert values("kernarg_segment_size") == [32, 32]
    assert values("private_segment_fixed_size") == [0, 0]
    launches = tw.lower(softmax_of_product, "rocm").host_source
    assert values("max_flat_workgroup_size") == [int(count) for count in re.findall(r"(\d+) threads", launches)]
    assert 2 * (32 * 32 + 32 * 64) <= values("group_segment_fixed_size")[0] <= 64 << 10


def test_descriptors_point_to_their_code(code_object):
    symbols = output_of("llvm-nm", "--dynamic", code_object)
    addresses = {name: int(address, 16) for address, _, name in map(str.split, symbols.splitlines())}
    descriptors = [name for name in addresses if name.endswith(".kd")]
    assert len(descriptors) == 2
    for name in descriptors:
        (distance,) = struct.unpack_from("<q", code_object.read_bytes(), addresses[name] + 16)
        assert addresses[name] + distance == addresses[name.removesuffix(".kd")]
        assert (addresses[name] % 64, (addresses[name] + distance) % 256) == (0, 0)
    assert output_of("llvm-objdump", "-D", "-j", ".rodata", code_object).count(".end_amdhsa_kernel") == 2


def test_code_disassembles(code_object):
    code = output_of("llvm-objdump", "-d", code_object)
    assert all(word in code for word in ("s_barrier", "ds_bpermute_b32", "global_load_dwordx4", "s_endpgm"))
    assert not re.search(r"\.long|flat_|scratch_", code)


def test_a_rocm_kernel_is_cached_and_cannot_be_called(code_object, tmp_path):
    kernel = tw.compile(softmax_of_product, target="hip")
    assert kernel.from_cache
    assert kernel.get_kernel_binary() == code_object.read_bytes()
    for use in (kernel, kernel.run_once, kernel.get_profiler, lambda: kernel.export(tmp_path / "library")):
        with pytest.raises(tw.DeviceError, match="no runtime for AMD GPUs"):
            use()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("X[0] = T.exp(X[1])", "lacks the C library's function 'exp'"),
        ("T.print(X[0])", "has no T.print"),
        ("T.sync_grid()", "has no T.sync_grid"),
        ("T.sync_threads(1, 64)", "no barrier for part of a block"),
        ("X[0] = T.call_extern('float64', 'mine', X[1])", "rocm target cannot call the extern function 'mine'"),
        ("s = T.alloc_shared((9000,), 'float64'); T.copy(X, s); X[0] = s[T.int32(X[1])]", "gfx942 has 65536"),
    ],
)
def test_what_rocm_lacks_is_refused_at_its_line(load_source, statement, message):
    source = f"@T.prim_func\ndef main(X: T.Tensor((9000,), 'float64')):\n    with T.Kernel(2):\n        {statement}\n"
    with pytest.raises(tw.CompileError, match=rf"program\.py:[34]: .*{message}"):
        tw.compile(load_source(source)["main"], target="rocm")


def test_rocm_rounds_values_that_all_lanes_share():
    @T.prim_func
    def main(X: T.Tensor((4,), "int32"), Y: T.Tensor((4,), "float16")):
        with T.Kernel(4) as block:
            Y[block] = T.float32(X[block]) * 0.3

    assert tw.compile(main, target="rocm").get_kernel_binary().startswith(b"\x7fELF")


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_generated_programs_compile(seed):
    assert compare(generate(seed), {name: TARGETS[name] for name in ("ptx", "rocm")}) == []


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact_for_any_quotient(run, dtype):
    x, y = np.frombuffer(np.random.default_rng(0).bytes(2048 * np.dtype(dtype).itemsize), dtype).reshape(2, -1).copy()
    limits = np.finfo(dtype)
    edges = [0, -0.0, 1, -3, np.inf, np.nan, limits.max, limits.smallest_subnormal]
    x[:64], y[:64] = np.repeat(edges, 8), np.tile(edges, 8)
    with np.errstate(invalid="ignore"):
        assert_array_equal(run(elementwise(T.fmod, dtype, 1024), [2], x, y), np.fmod(x, y))


def test_minus_one_or_zero_keeps_its_sign_as_a_float(run):
    func = elementwise(lambda x, y: T.float32(T.if_then_else((x < y) & (x < 1), -1, 0)), "float32")
    x, y = np.random.default_rng(0).standard_normal((2, 256), np.float32)
    assert_array_equal(run(func, [2], x, y), np.where((x < y) & (x < 1), -1, 0))
    assert "selp.u32" not in tw.compile(func, target=NVPTX).get_kernel_binary().decode()


def test_bytes_at_odd_addresses_are_not_loaded_as_vectors(run):
    @T.prim_func
    def main(X: T.Tensor((2049,), "int8"), Y: T.Tensor((2048,), "int8")):
        with T.Kernel(1, threads=128):
            own = T.alloc_local((16,), "int8")
            first = T.get_thread_binding() * 16
            for i in T.unroll(16):
                own[i] = X[first + i + 1]
            for i in T.vectorized(16):
                Y[first + i] = own[i]

    x = np.arange(2049).astype(np.int8)
    assert_array_equal(run(main, [1], x), x[1:])
    ptx = tw.compile(main, target=NVPTX).get_kernel_binary().decode()
    # The last thread cannot shift whole vectors, as the others do.
    assert re.search(r"ld\.global\.nc\.u8 .*\+2033\]", ptx)
