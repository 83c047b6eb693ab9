"""Times cold compiles of the GEMM and of attention for sm_90a, beside Triton and TileLang if they are installed.

Each figure is the median over fresh processes with empty caches, from the program's text to machine code, without the
imports. A process compiles two sizes: the first also pays for loading the compiler. No GPU is needed.

Run it from the repository's root: python -m benchmarks.compile_time
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import tilewright as tw
from benchmarks import compilers

KERNELS = ("gemm", "attention")
SIZES = (4096, 8192)


def tile_compiler(package: str, kernel: str) -> Callable[[int], object]:
    """Both packages are given the examples' own source."""
    compilers.use(package)
    from examples.attention import attention
    from examples.gemm import matmul

    def trace(size: int) -> object:
        if kernel == "gemm":
            return matmul(size, size, size, (128, 256, 64), threads=256)
        return attention.get_tir(4, 16, size, 128)

    return lambda size: tw.compile(trace(size), target={"kind": "cuda", "arch": "sm_90a"})


def triton_compiler(kernel: str) -> Callable[[int], object]:
    import triton
    from triton.backends.compiler import GPUTarget

    from benchmarks import triton_kernels

    function = getattr(triton_kernels, kernel)
    pointer, stages, tiles = {
        "gemm": ("*bf16", 3, {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64}),
        "attention": ("*fp16", 2, {"DIM": 128, "BLOCK_M": 128, "BLOCK_N": 128}),
    }[kernel]

    def compile_size(size: int) -> object:
        constants = tiles | {"SIZE": size}
        types = {name: "constexpr" if name in constants else pointer for name in function.arg_names}
        aligned = {(k,): [["tt.divisibility", 16]] for k, kind in enumerate(types.values()) if kind == pointer}
        source = triton.compiler.ASTSource(function, types, constants, aligned)
        return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 8, "num_stages": stages})

    return compile_size


def measure_here(package: str, kernel: str) -> None:
    compile_size = triton_compiler(kernel) if package == "triton" else tile_compiler(package, kernel)
    seconds = []
    for size in SIZES:
        start = time.perf_counter()
        compile_size(size)
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


def last_line_of(*arguments: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{name}_CACHE_DIR": folder for name in ("TILEWRIGHT", "TRITON", "TILELANG")}
        output = subprocess.check_output([sys.executable, *arguments], env=os.environ | caches, text=True)
    return output.splitlines()[-1]


def compare(kernel: str, packages: list[str], repeat: int) -> None:
    samples: dict[str, list[list[float]]] = {package: [] for package in packages}
    for _ in range(repeat):
        for package in packages:
            samples[package].append(json.loads(last_line_of("-m", __spec__.name, "--measure", package, kernel)))
    medians = {package: list(map(statistics.median, zip(*runs, strict=True))) for package, runs in samples.items()}
    for package, (first, second) in medians.items():
        ours = medians["tilewright"]
        ratios = "" if package == "tilewright" else f"; ours is {ours[0] / first:.2f}x and {ours[1] / second:.2f}x"
        print(f"{kernel}, {package}: first {first * 1e3:.0f} ms, second {second * 1e3:.0f} ms{ratios}", flush=True)


def time_import(repeat: int) -> None:
    script = "import time, numpy; start = time.perf_counter(); import tilewright; print(time.perf_counter() - start)"
    seconds = statistics.median(float(last_line_of("-c", script)) for _ in range(repeat))
    print(f"import tilewright: {seconds * 1e3:.0f} ms beyond NumPy", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, help="processes for each figure")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_here(*options.measure)
    else:
        time_import(options.repeat)
        for name in KERNELS:
            compare(name, compilers.installed("triton", "tilelang"), options.repeat)
