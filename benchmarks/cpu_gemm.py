"""Times the plain tile GEMM on all cores, in float32, in turn with a loop that runs at their multiply-add peak.

Run it from the repository's root: python -m benchmarks.cpu_gemm
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.gemm import sizes, spell
from examples.gemm import check, matmul

TILES = [(64, 64, 32), (128, 128, 32), (128, 256, 64), (256, 256, 128)]
PEAK_STEPS = 20_000_000
ROUNDS = 7


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=sizes, default=(2048, 2048, 2048), metavar="MxNxK")
    parser.add_argument("--tiles", type=sizes, nargs="+", default=TILES, metavar="MxNxK")
    parser.add_argument("--explain", action="store_true", help="print the compiler's choices for each kernel")
    return parser.parse_args()


def build_peak_loop() -> Callable[[], int]:
    """Gives a function that keeps one core's multiply-add units full, and returns the operations that it did."""
    source = Path(__file__).with_name("fma_peak.cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "fma_peak.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, "-o", library, source], check=True)
        run = ctypes.CDLL(str(library)).run_multiply_adds
    run.restype = ctypes.c_int64
    return lambda: int(run(ctypes.c_int64(PEAK_STEPS), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float())))


def peak_rate(loop: Callable[[], int], cores: int) -> float:
    with ThreadPoolExecutor(cores) as pool:
        start = time.perf_counter()
        runs = [pool.submit(loop) for _ in range(cores)]
        return sum(run.result() for run in runs) / (time.perf_counter() - start)


def main() -> None:
    arguments = parse_arguments()
    m, n, k = arguments.shape
    cores = len(os.sched_getaffinity(0))
    loop = build_peak_loop()
    random = np.random.default_rng(0)
    a, b = random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64)

    print(f"{spell(arguments.shape)} float32 on {cores} cores; the peak is the best of all rounds")
    peak = 0.0
    results = []
    for tile in arguments.tiles:
        kernel = tw.compile(matmul(m, n, k, tile, "float32"), target="cpu")
        if arguments.explain:
            print(kernel.explain())
        c = np.full((m, n), np.nan, np.float32)
        rates = []
        for _ in range(ROUNDS):
            peak = max(peak, peak_rate(loop, cores))
            start = time.perf_counter()
            kernel(a, b, c)
            rates.append(2 * m * n * k / (time.perf_counter() - start))
        results.append((tile, statistics.median(rates), max(rates), check(c, exact, tolerance=2e-5)))

    print(f"multiply-add peak: {peak / 1e9:.0f} GFLOP/s")
    for tile, median, best, worst in results:
        print(
            f"  {spell(tile):>11}: median {median / 1e9:.0f} GFLOP/s, {median / peak:.0%} of the peak "
            f"(best {best / peak:.0%}), worst error {worst:.1e}"
        )
    if any(best > peak for _, _, best, _ in results):
        print("A share above 100% means that other work slowed the peak loop. Run again on an idle machine.")


if __name__ == "__main__":
    main()
