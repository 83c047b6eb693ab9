"""Checks an installed Tilewright: run this with the Python of an environment that holds the wheel.

Arguments name the checks to run; by default all. `cuda` needs that extra, and the last three need g++ and CMake.
"""

import os
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

import tilewright as tw
import tilewright.language as T

REPOSITORY = Path(__file__).absolute().parents[2]
PACKAGE = Path(tw.__file__).parent
SYSTEM_LIBRARIES = {"libc", "libm", "libstdc++", "libgcc_s", "libz", "libzstd"}
ONES = np.ones(1024, np.float32)


def doubling(block=128):
    @T.prim_func
    def main(X: T.Tensor((1024,), "float32"), Y: T.Tensor((1024,), "float32")):
        with T.Kernel(1024 // block) as b:
            for i in T.Parallel(block):
                Y[b * block + i] = X[b * block + i] * 2

    return main


def run(*command, **variables):
    subprocess.run(command, check=True, env=os.environ | variables, stdout=subprocess.DEVNULL)


def run_readme(ending, **variables):
    program = re.search(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text("utf-8"), re.DOTALL)[1]
    Path("readme.py").write_text(program + ending, "utf-8")
    run(sys.executable, "readme.py", **variables)


def contents():
    assert metadata.version("tilewright") == tw.__version__
    names = {file.name for file in metadata.files("tilewright")}
    assert {"LICENSE", "THIRD_PARTY_NOTICES", "py.typed", "__init__.pyi"} <= names
    assert "build-toolkit" not in names
    assert len(list(PACKAGE.glob("_core.*.so"))) == 1
    for library in PACKAGE.rglob("*.so"):
        for name, path in re.findall(r"(\S+)\.so\S* => (.*)", subprocess.check_output(["ldd", library], text=True)):
            assert name in SYSTEM_LIBRARIES or path.startswith(str(PACKAGE)), f"{library.name} needs {name}: {path}"
    run(Path(sys.executable).with_name("tilewright"), "info")


def readme():
    """On the GPU if there is one, and then on the CPU and the simulator."""
    run_readme("")
    for target in ("cpu", "sim"):
        run_readme("", TILEWRIGHT_DEFAULT_TARGET=target, CUDA_VISIBLE_DEVICES="")


def cuda():
    assert Path(tw._core.nvrtc_path([])).is_relative_to(PACKAGE.parent), "the extra's NVRTC is not the one in use"
    ending = 'assert "wgmma" in tw.compile(kernel.prim_func, target="cuda -arch=sm_90a").get_kernel_source()\n'
    run_readme(ending, CUDA_VISIBLE_DEVICES="")


def tuning():
    tuner = tw.AutoTuner.from_kernel(doubling, [{"block": 128}, {"block": 512}])
    result = tuner.set_compile_args(out_idx=[-1]).set_profile_args(ref_prog=lambda x: x * 2).run(warmup=1, rep=3)
    assert result.latency > 0
    assert (result.kernel(tw.nd.array(ONES, "auto")).numpy() == 2).all()
    result.kernel.get_profiler().assert_allclose(lambda x: np.asarray(x) * 2)


def export():
    tw.compile(doubling(), target="cpu").export("libdoubling.so")
    Path("main.c").write_text("""
        #include "doubling.h"
        int main(void) {
          static float x[1024] = {21}, y[1024];
          const int64_t shape[] = {1024};
          TilewrightTensor in = tilewright_tensor(x, TILEWRIGHT_CPU, TILEWRIGHT_FLOAT32, 1, shape), out = in;
          out.data = y;
          return doubling_launch(&in, &out) != TILEWRIGHT_OK || y[0] != 42;
        }""")
    run("cc", "main.c", "./libdoubling.so", "-o", "main")
    run("./main", LD_LIBRARY_PATH=".")


def operators():
    run("cmake", "-S", REPOSITORY / "examples/jit", "-B", "jit", f"-DTilewright_DIR={PACKAGE / 'cmake'}")
    run("cmake", "--build", "jit", "--target", "basic")
    run("jit/basic")


def ascend():
    assert (tw.compile(doubling(), out_idx=[-1], target="ascendc")(ONES) == 2).all()


CHECKS = {check.__name__: check for check in (contents, readme, cuda, tuning, export, operators, ascend)}

if __name__ == "__main__":
    assert PACKAGE != REPOSITORY / "python/tilewright", "this Python imports the source tree"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TILEWRIGHT_CACHE_DIR"] = f"{folder}/cache"
        for name in sys.argv[1:] or CHECKS:
            CHECKS[name]()
            print(name, "works", flush=True)
