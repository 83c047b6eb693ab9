"""A whole model as one library, called from C and loaded again."""

import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import tilewright as tw
from tilewright import relay
from tilewright.contrib import cc
from tilewright.contrib.graph_executor import GraphModule

PROGRAM = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "net.h"

static float x[2 * 3 + 1], y[2 * 5], again[2 * 5];

#ifdef CUDA
#define DEVICE TILEWRIGHT_CUDA
#define LAUNCH(...) net_launch(__VA_ARGS__, NULL)
#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

static float* place(const float* values, size_t size) {
  void *context = NULL, *memory = NULL;
  DRIVER(cuInit, unsigned)(0);
  DRIVER(cuDevicePrimaryCtxRetain, void**, int)(&context, 0);
  DRIVER(cuCtxSetCurrent, void*)(context);
  DRIVER(cuMemAlloc_v2, void**, size_t)(&memory, size);
  DRIVER(cuMemcpyHtoD_v2, void*, const void*, size_t)(memory, values, size);
  return memory;
}
#define FETCH(values, tensor) DRIVER(cuMemcpyDtoH_v2, void*, void*, size_t)(values, tensor.data, sizeof values)
#else
#define DEVICE TILEWRIGHT_CPU
#define LAUNCH net_launch
#define place(values, size) values
#define FETCH(values, tensor)
#endif

int main(void) {
  const int64_t in[] = {2, 3}, out[] = {2, 5};
  for (int i = 0; i < 7; ++i) x[i] = i - 3;
  float* data = place(x, sizeof x);
  TilewrightTensor first = tilewright_tensor(place(y, sizeof y), DEVICE, TILEWRIGHT_FLOAT32, 2, out);
  TilewrightTensor second = tilewright_tensor(place(again, sizeof again), DEVICE, TILEWRIGHT_FLOAT32, 2, out);
  TilewrightTensor input;
  // One of the two starts is not aligned.
  for (int start = 0; start < 2; ++start) {
    input = tilewright_tensor(data + start, DEVICE, TILEWRIGHT_FLOAT32, 2, in);
    if (LAUNCH(&input, &first, &second) != TILEWRIGHT_OK) return puts(net_error()), 1;
    FETCH(y, first);
    FETCH(again, second);
    if (memcmp(y, again, sizeof y) != 0) return 2;
    for (int i = 0; i < 10; ++i) printf("%.9g ", y[i]);
  }
  if (LAUNCH(&first, &first, &second) != TILEWRIGHT_ARGUMENT_ERROR) return 3;
  printf("\n%s", net_error());
  if (LAUNCH(&input, &first, &first) != TILEWRIGHT_ARGUMENT_ERROR) return 4;
  printf("\n%s", net_error());
  return 0;
}
"""

RANDOM = np.random.default_rng(0)
PARAMS = {"first": RANDOM.standard_normal((4, 3), np.float32), "second": RANDOM.standard_normal((5, 4), np.float32)}
DATA = np.arange(-3, 4, dtype=np.float32)


def expected(start=0):
    return (DATA[start : start + 6].reshape(2, 3) @ PARAMS["first"].T).clip(0) @ PARAMS["second"].T


def build(target):
    hidden = relay.nn.relu(relay.nn.dense(relay.var("x", shape=(2, 3)), relay.var("first"), units=4))
    y = relay.nn.dense(hidden, relay.var("second"), units=5)
    return relay.build(relay.Tuple([y, y]), target, params=PARAMS)


def check_loaded(path, device="cpu"):
    module = GraphModule(tw.runtime.load_module(path)["default"](tw.device(device)))
    module.set_input(**PARAMS)
    module.run(x=DATA[:6].reshape(2, 3))
    tw.testing.assert_allclose(module.get_output(1), expected(), *[1e-2 if device == "cuda" else 1e-5] * 2)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("modèle") / "libnet.so"
    build("llvm").export_library(path)
    return path


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_c_program_runs_the_model(library, tmp_path, device):
    if device == "cuda":
        library = tmp_path / "libnet.so"
        build("cuda" if tw.cuda().exist else "cuda -arch=sm_90a").export_library(library)
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text(PROGRAM)
    options = [f"-D{device.upper()}", "-I", library.parent, f"-Wl,-rpath,{library.parent}", "-ldl"]
    subprocess.run([*cc.compiler(), source, library, *options, "-o", program], check=True)
    if not tw.device(device).exist:
        pytest.skip("it links, but running it needs a CUDA device")
    result = subprocess.run([program], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    values, bad_shape, overlap = result.stdout.splitlines()
    tolerance = 1e-2 if device == "cuda" else 1e-5
    wanted = np.ravel([expected(0), expected(1)])
    tw.testing.assert_allclose(np.array(values.split(), np.float32), wanted, tolerance, tolerance)
    assert "argument 'x'" in bad_shape
    assert "must not overlap" in overlap
    check_loaded(library, device)


def test_a_loaded_model_exports_again_as_an_archive(library, tmp_path):
    tw.runtime.load_module(library).export_library(tmp_path / "lib.tar")
    with tarfile.open(tmp_path / "lib.tar") as archive:
        assert archive.getnames() == ["lib.h", "lib.so"]
    check_loaded(tmp_path / "lib.tar")


def test_a_damaged_library_is_refused(library, tmp_path):
    path = shutil.copy(library, tmp_path / "damaged.so")
    good = library.read_bytes()
    plan = good.index(b"TW-MODEL\x01\0\0\0")
    for damaged, complaint in [
        (b"", "holds no module"),
        (good[:1000], "holds no module"),
        (good[: plan + 1000], "cannot be loaded"),
        (good[: plan + 1000] + bytes([good[plan + 1000] ^ 1]) + good[plan + 1001 :], "checksum"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(tw.StorageError, match=complaint):
            tw.runtime.load_module(path)


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross compiler")
def test_a_model_for_arm_is_linked_for_arm(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    build("llvm -mtriple=aarch64-linux-gnu").export_library(tmp_path / "net.so")
    machine = (tmp_path / "net.so").read_bytes()[18]
    assert machine == 183  # ELF's number for AArch64.


def test_a_simulated_model_is_not_exported(tmp_path):
    with pytest.raises(tw.CompileError, match="simulated"):
        relay.build(-relay.var("x", shape=(2,)), "sim").export_library(tmp_path / "net.so")
    assert not list(tmp_path.iterdir())
