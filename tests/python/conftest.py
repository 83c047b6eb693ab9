"""One suite for every target: a test that takes `run` runs once for each `--target`."""

import os
import platform
import re
import runpy
import tempfile
import zlib

import ml_dtypes  # noqa: F401  (teaches NumPy the names of the narrow types)
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from machines import parse_target, skip_unless_runnable

os.environ.setdefault("TILEWRIGHT_VERIFY", "1")
os.environ.setdefault("TILEWRIGHT_EMULATOR", "qemu-aarch64 -L /usr/aarch64-linux-gnu")

GROUPS = {"x86": ["cpu:x86-64", "cpu:x86-64-v2", "cpu:x86-64-v3"]}
# Without --target, one in so many of the language's tests also runs on each of these.
SAMPLED = {"sim:gfx942": 20, "cpu:aarch64": 10, **dict.fromkeys(GROUPS["x86"], 8)}
LANGUAGE = "control conversions copies gemm generated hard_cases reductions scalar_ops scalars threads".split()
DIALECT = ["ascend_dialect", "ascend_reference"]


def pytest_configure(config):
    """The suite, and every process that it starts, has a cache of its own."""
    folder = tempfile.TemporaryDirectory(prefix="tilewright-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["TILEWRIGHT_CACHE_DIR"] = folder.name
    for name in ("TILEWRIGHT_DISABLE_CACHE", "TILEWRIGHT_CACHE_LIMIT_MB"):
        os.environ.pop(name, None)


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        topic = metafunc.definition.path.stem.removeprefix("test_")
        others = SAMPLED if topic in LANGUAGE else ["ascendc"] if topic in DIALECT else []
        chosen = metafunc.config.getoption("target") or ["cpu", "sim", *others]
        names = [name for choice in chosen for name in GROUPS.get(choice, [choice])]
        metafunc.parametrize("target", names, ids=names, indirect=True)


def pytest_collection_modifyitems(config, items):
    """A test's name decides whether it is in a sample, so that new tests move no others in or out."""

    def is_kept(item):
        name = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        return not isinstance(name, str) or zlib.crc32(item.name.encode()) % SAMPLED.get(name, 1) == 0

    if not config.getoption("target"):
        items[:] = filter(is_kept, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Tiles that were sized for NVIDIA's shared memory may not fit in AMD's."""
    try:
        return (yield)
    except tw.CompileError as error:
        if refusal := re.search(r"needs \d+ bytes of shared memory .* a block on gfx942 has 65536", str(error)):
            pytest.skip(refusal[0])
        raise


@pytest.fixture
def target(request):
    if request.param in SAMPLED and not request.config.getoption("target"):
        skip_unless_runnable(request.param)
    return parse_target(request.param)


class Mirror:
    """A copy of a NumPy array on the GPU, with the same strides and the same offset from an aligned address."""

    def __init__(self, array):
        import torch

        self.array = array
        low, high = np.lib.array_utils.byte_bounds(array)
        size, offset = (high - low if array.size else 0), low % 16
        first = array[(*[slice(0, 1)] * array.ndim, None)].reshape(-1).view(np.uint8)
        self.host = np.lib.stride_tricks.as_strided(first, (size,), (1,))
        self.device = torch.zeros(offset + size, dtype=torch.uint8, device="cuda")[offset:]
        self.device.copy_(torch.from_numpy(self.host.copy()))
        strides = [stride // array.itemsize for stride in array.strides]
        dtype = getattr(torch, array.dtype.name)
        if array.size:
            self.tensor = self.device.view(dtype).as_strided(array.shape, strides)
        else:
            self.tensor = torch.empty(array.shape, dtype=dtype, device="cuda")

    def copy_back(self):
        if self.array.flags.writeable:
            self.host[...] = self.device.cpu().numpy()


def to_numpy(result):
    import torch

    if isinstance(result, list | tuple):
        return type(result)(map(to_numpy, result))
    if result is None:
        return None
    dtype = np.dtype(str(result.dtype).removeprefix("torch."))
    if result.numel() == 0:
        return np.empty(tuple(result.shape), dtype)
    return result.reshape(-1).view(torch.uint8).cpu().numpy().view(dtype).reshape(tuple(result.shape))


class Runner:
    """`run(prim_func, out_idx, *inputs)` compiles for the target, gives NumPy results, and updates the inputs."""

    def __init__(self, target):
        self.target = target
        # What runs the kernels.
        self.kind = "cuda" if target["kind"] == "nvptx" else target["kind"]
        self.is_emulated = target.get("arch", "").startswith("aarch64") and platform.machine() != "aarch64"

    def __call__(self, func, out_idx, *inputs, **options):
        return self.call(self.compile(func, out_idx, **options), *inputs)

    def compile(self, func, out_idx=None, **options):
        return tw.compile(func, out_idx, target=self.target, **options)

    def call(self, kernel, *inputs, **keywords):
        """Calls a compiled kernel, or an eager function, on NumPy arrays."""
        if self.kind != "cuda":
            return kernel(*inputs, **keywords)
        mirrors = {id(value): Mirror(value) for value in inputs if isinstance(value, np.ndarray)}
        result = kernel(*(mirrors[id(value)].tensor if id(value) in mirrors else value for value in inputs), **keywords)
        for mirror in mirrors.values():
            mirror.copy_back()
        return to_numpy(result)


@pytest.fixture
def run(target):
    return Runner(target)


@pytest.fixture
def load_source(tmp_path):
    """Saves text or bytes as a file, runs it with `tw` and `T` defined, and gives its globals."""

    def load(source):
        path = tmp_path / "program.py"
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        return runpy.run_path(str(path), {"tw": tw, "T": T})

    return load


@pytest.fixture(params=["native", "x86-64", "x86-64-v3"])
def build(request):
    """Compiles for one instruction set."""
    skip_unless_runnable(f"cpu:{request.param}")
    return lambda func, out_idx=None: tw.compile(func, out_idx, target={"kind": "cpu", "arch": request.param})
