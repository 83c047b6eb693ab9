"""Targets, options, and what a kernel object tells about itself."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from examples.attention_backward import attention_backward
from examples.gemm import matmul

HOPPER = {"kind": "cuda", "arch": "sm_90a"}


@pytest.fixture(scope="module")
def gemm():
    return matmul(256, 256, 128, (128, 128, 64), "float16")


def run_python(code, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)


def test_named_architecture_compiles_without_a_gpu(gemm):
    kernel = tw.compile(gemm, out_idx=-1, target=HOPPER)
    assert 'extern "C" __global__' in kernel.get_kernel_source()
    assert "check A: float16[256, 128]" in kernel.get_host_source()
    assert "registers a thread, with no spills" in kernel.explain()
    assert kernel.prim_func is gemm
    with pytest.raises(tw.ArgumentError, match="'A' must be on a CUDA device, but is on the CPU"):
        kernel(np.zeros((256, 128), np.float16), np.zeros((128, 256), np.float16))


def test_lower_gives_the_same_source_each_time(gemm):
    assert tw.lower(gemm, HOPPER).kernel_source == tw.compile(gemm, target=HOPPER).get_kernel_source()


def test_pass_configs_reach_the_passes(gemm):
    assert "wgmma" in tw.lower(gemm, HOPPER).kernel_source
    assert "wgmma" not in tw.lower(gemm, HOPPER, pass_configs={"tw.use_wgmma": False}).kernel_source
    assert "wgmma" in tw.lower(gemm, HOPPER, pass_configs={tw.PassConfigKey.TL_DISABLE_WGMMA: True}).kernel_source


def test_compile_flags_reach_nvrtc(gemm):
    with pytest.raises(tw.CompileError, match="no-such-flag"):
        tw.compile(gemm, target=HOPPER, compile_flags=["-lineinfo --no-such-flag"])


@pytest.mark.parametrize("ptxas", ["--ptxas-options=", "-Xptxas=", "-Xptxas "])
def test_flags_written_for_nvcc_are_taken(gemm, ptxas):
    flags = ["-O3", "-Wno-deprecated-declarations", "--expt-relaxed-constexpr", "--expt-extended-lambda"]
    assert tw.compile(gemm, target=HOPPER, compile_flags=[*flags, ptxas + "-O3,--register-usage-level=10"]).explain()
    with pytest.raises(tw.CompileError, match="Unknown option '-no-such-flag'"):
        tw.compile(gemm, target=HOPPER, compile_flags=[*flags, ptxas + "-O3,--no-such-flag"])


def test_error_in_imported_source_is_the_users():
    @T.prim_func
    def broken(Out: T.Tensor((1,), "int32")):
        with T.Kernel(1, prelude="__device__ int one() { return undeclared; }"):
            Out[0] = T.call_extern("int32", "one")

    with pytest.raises(tw.CompileError, match='"undeclared" is undefined'):
        tw.compile(broken, target=HOPPER)


def test_ir_is_shown_after_each_pass(gemm):
    dumps = tw.compile(gemm, target="cpu").ir_after_passes()
    assert dumps[0].name == "input"
    assert "gemm(" in dumps[0].text
    assert "gemm(" not in dumps[-1].text


def test_layout_picture_is_drawn_only_on_request(gemm):
    kernel = tw.compile(gemm, target="sim")
    assert kernel.layout_picture("c").startswith("c\n")
    assert "picture" not in kernel.explain()
    with pytest.raises(tw.CompileError, match="no fragment named 'd'; it has c"):
        kernel.layout_picture("d")


def test_run_once_makes_its_own_inputs(gemm):
    result = tw.compile(gemm, out_idx=[2], target="cpu").run_once()
    np.testing.assert_array_equal(result, np.zeros((256, 256), np.float16), strict=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out_idx": 3}, tw.CompileError, "out_idx has 3, but gemm has 3 parameters"),
        ({"out_idx": [2, -1]}, tw.CompileError, "out_idx names parameter 2 twice"),
        ({"out_idx": ["C"]}, TypeError, "out_idx must be an int or a list of ints"),
        ({"target": "metal"}, tw.CompileError, "there is no target 'metal'"),
        ({"target": {"arch": "sm_90"}}, tw.CompileError, 'a target needs a "kind"'),
        ({"target": 90}, TypeError, "target must be a string or a dict"),
        ({"pass_configs": {"tl.go_faster": True}}, tw.CompileError, "unknown key 'tl.go_faster'"),
        ({"pass_configs": {"tw.stages": 2.5}}, tw.CompileError, "must be a whole number"),
        ({"pass_configs": ["tw.stages"]}, TypeError, "pass_configs must be a dict"),
        ({"execution_backend": "ctype"}, ValueError, "execution_backend must be one of"),
    ],
)
def test_bad_option_is_refused_by_name(gemm, options, error, message):
    with pytest.raises(error, match=message):
        tw.compile(gemm, **{"target": "cpu"} | options)


def test_only_a_prim_func_compiles():
    with pytest.raises(TypeError, match="only a function decorated with"):
        tw.compile(matmul)


def test_default_target_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DEFAULT_TARGET", "sim -arch=sm_80")
    assert (tw.resolve_target().kind, tw.resolve_target().arch) == ("sim", "sm_80")


def test_without_a_gpu_auto_is_the_cpu_and_cuda_says_why_not():
    code = "import tilewright as tw; print(tw.resolve_target('auto')); tw.resolve_target('cuda')"
    result = run_python(code, CUDA_VISIBLE_DEVICES="")
    assert result.stdout == "cpu\n"
    assert "DeviceError: CUDA " in result.stderr
    assert "NVIDIA driver" in result.stderr


def test_import_loads_no_array_library_but_numpy_and_no_back_end():
    code = "import sys, tilewright.language; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = run_python(code).stdout
    assert "libtilewright.so" in loaded
    assert not {"torch", "jax", "cupy"} & set(loaded.split())
    assert not any(name in loaded for name in ("libtilewright_llvm", "libnvrtc", "libcuda"))


def test_small_loads_that_tma_cannot_make_leave_the_consumers_their_registers():
    backward = attention_backward.get_tir(heads=55, length=3001, dim=128)
    notes = tw.compile(backward, target=HOPPER).explain()
    assert "loaded by the producer's threads" in notes
    assert "serialized" not in notes
