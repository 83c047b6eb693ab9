"""Compiling for a processor other than this one."""

import os
import platform
import re
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T
from machines import skip_unless_runnable

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these start from an x86-64 machine")

ARM = "llvm -mtriple=aarch64-linux-gnu"


def doubling():
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64)) as block:
            assert n != 13, "unlucky"
            for i in T.Parallel(64):
                B[block * 64 + i] = A[block * 64 + i] * 2

    return main


@pytest.mark.parametrize(
    ("named", "arch", "registers"),
    [
        ("llvm -mtriple=x86_64-linux-gnu", "x86-64", "16 vector registers of 16"),
        ("llvm -mcpu=core-avx2", "core-avx2", "16 vector registers of 32"),
        ("llvm -mcpu=skylake-avx512", "skylake-avx512", "32 vector registers of 64"),
        ("llvm -mcpu=skylake-avx512 -mattr=-avx512f", "skylake-avx512,-avx512f", "16 vector registers of 32"),
        ("llvm -mattr=+avx2,+fma", "x86-64,+avx2,+fma", "16 vector registers of 32"),
        (ARM, "aarch64", "32 vector registers of 16"),
        (f"{ARM} -mcpu=neoverse-v1 -mattr=+neon", "aarch64:neoverse-v1,+neon", "32 vector registers of 16"),
        ({"kind": "llvm", "mtriple": "arm64-linux", "mattr": ["+neon", "+bf16"]}, "aarch64,+neon,+bf16", "32 vector"),
    ],
)
def test_llvms_options_choose_the_processor(named, arch, registers):
    assert tw.resolve_target(named).arch == arch
    assert registers in tw.compile(doubling(), target=named).explain()


@pytest.mark.parametrize(
    ("named", "complaint"),
    [
        ("llvm -mtriple=riscv64-linux-gnu", "the triple 'riscv64-linux-gnu'"),
        ("llvm -mtriple=arm64-apple-darwin", "the triple 'arm64-apple-darwin'"),
        ("llvm -mcpu=neoverse-n1", "unknown CPU arch 'neoverse-n1' for x86_64.*aarch64:neoverse-n1"),
        (f"{ARM} -mcpu=skylake", "unknown CPU arch 'skylake' for aarch64"),
        (f"{ARM} -mcpu=native", "is this machine"),
        (f"{ARM} -mattr=+avx2", r"no feature '\+avx2'"),
        ("llvm -mattr=avx2", "no feature 'avx2'"),
        (f"{ARM} -mattr=-neon", "kernels need"),
        ("llvm -mcpu=pentium4", "kernels need 64 bits"),
        ("llvm -arch=x86-64 -mcpu=haswell", "not both"),
    ],
)
def test_a_processor_that_cannot_be_compiled_for_is_refused(named, complaint, capfd):
    with pytest.raises(tw.CompileError, match=complaint):
        tw.compile(doubling(), target=named)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("named", "complaint"),
    # No processor has both XOP and AVX-512.
    [(ARM, "cannot run code for aarch64"), ("llvm -mcpu=skylake-avx512 -mattr=+xop", "cannot run .* it lacks")],
)
def test_a_call_says_that_the_kernel_is_for_another_processor(named, complaint, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_EMULATOR")
    for _ in ("compiled", "cached"):
        kernel = tw.compile(doubling(), [1], target=named)
        assert "define" in kernel.get_kernel_source()
        with pytest.raises(tw.DeviceError, match=complaint):
            kernel(np.ones(64, np.float32))


def test_an_emulated_call_keeps_overlaps_and_reports_failures(monkeypatch):
    skip_unless_runnable("cpu:aarch64")
    kernel, x = tw.compile(doubling(), target=ARM), np.arange(200, dtype=np.float32)
    kernel(x[1:-1], x[1:-1])
    assert_array_equal(x, [0, *range(2, 398, 2), 199])
    with pytest.raises(tw.DeviceError, match="unlucky"):
        kernel(x[:13], x[20:33])
    monkeypatch.setenv("TILEWRIGHT_EMULATOR", "no-such-emulator")
    with pytest.raises(tw.DeviceError, match="'no-such-emulator', which cannot be run"):
        kernel(x, x)


CALLER = r"""
#include <stdio.h>
#include "twice.h"

int main(void) {
  float a[100], b[100];
  const int64_t shape[] = {100}, shorter[] = {99};
  for (int i = 0; i < 100; ++i) a[i] = i;
  TilewrightTensor in = tilewright_tensor(a, TILEWRIGHT_CPU, TILEWRIGHT_FLOAT32, 1, shape);
  TilewrightTensor out = tilewright_tensor(b, TILEWRIGHT_CPU, TILEWRIGHT_FLOAT32, 1, shape);
  if (twice_launch(&in, &out) != TILEWRIGHT_OK) return puts(twice_error()) < 0;
  out.shape = (int64_t*)shorter;
  if (twice_launch(&in, &out) != TILEWRIGHT_ARGUMENT_ERROR) return 2;
  printf("%g %g %s", b[1], b[99], twice_error());
}
"""


@pytest.mark.parametrize(
    ("built_for", "run_on", "expected"),
    [
        ("generic", "cortex-a53", "2 198 main: argument 'B'"),
        ("neoverse-n1", "neoverse-n1", "2 198 main: argument 'B'"),
        ("neoverse-n1", "cortex-a53", r"main was exported for aarch64:neoverse-n1,\+lse.*which this CPU cannot run"),
    ],
)
def test_a_library_for_aarch64_is_called_from_c(tmp_path, monkeypatch, built_for, run_on, expected):
    skip_unless_runnable("cpu:aarch64")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("QEMU_CPU", run_on)
    library, _ = tw.compile(doubling(), target=f"{ARM} -mcpu={built_for}").export(tmp_path / "twice")
    (tmp_path / "main.c").write_text(CALLER)
    subprocess.run(["aarch64-linux-gnu-gcc", "main.c", library, "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True)
    output = subprocess.check_output([*os.environ["TILEWRIGHT_EMULATOR"].split(), tmp_path / "a.out"], text=True)
    assert re.match(expected, output)
