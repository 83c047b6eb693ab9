"""Times the plain tile GEMM on all cores, in float32, against their measured multiply-add peak.

Run it from the repository's root: python -m benchmarks.cpu_gemm
"""

import argparse
import os

import numpy as np

import tilewright as tw
from benchmarks.gemm import sizes, spell
from examples.gemm import check, matmul

TILES = [(64, 64, 32), (128, 128, 32), (128, 256, 64), (256, 256, 128)]
RUNS = 7


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=sizes, default=(2048, 2048, 2048), metavar="MxNxK")
    parser.add_argument("--tiles", type=sizes, nargs="+", default=TILES, metavar="MxNxK")
    parser.add_argument("--explain", action="store_true", help="print the compiler's choices for each kernel")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    m, n, k = arguments.shape
    cores = len(os.sched_getaffinity(0))
    random = np.random.default_rng(0)
    a, b = random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64)

    print(f"{spell(arguments.shape)} float32 on {cores} cores")
    for tile in arguments.tiles:
        kernel = tw.compile(matmul(m, n, k, tile, "float32"), target="cpu")
        if arguments.explain:
            print(kernel.explain())
        c = np.full((m, n), np.nan, np.float32)
        report = kernel.get_profiler().report([a, b, c], n_warmup=1, n_repeat=RUNS)
        print(f"  {spell(tile):>11}: {report}, worst error {check(c, exact, tolerance=2e-5):.1e}")


if __name__ == "__main__":
    main()
