"""Times `tw.compile` of a traced function: without the cache, from disk in a new process, and from memory.

Run it from the repository's root: python -m benchmarks.cache
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tilewright as tw
from examples.gemm import matmul

PROCESSES = 9
HOPPER = "cuda -arch=sm_90a"


def gemm(rows: int) -> Any:
    return matmul(rows, 4096, 4096, (128, 256, 64), threads=256)


def milliseconds(trace: Callable[[int], Any], target: str, folder: str) -> list[tuple[float, bool]]:
    """For a first kernel, a second one, and the second again."""
    tw.cache.configure(folder)
    results = []
    for function in (trace(2048), trace(4096), trace(4096)):
        start = time.perf_counter()
        kernel = tw.compile(function, target=target)
        results.append(((time.perf_counter() - start) * 1e3, kernel))
    return [(elapsed, kernel.from_cache) for elapsed, kernel in results]


def report(label: str, trace: Callable[[int], Any], target: str) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        cold, *warm = (pool.apply(milliseconds, (trace, target, folder)) for _ in range(1 + PROCESSES))
    if cold[1][1] or not all(hit for results in warm for _, hit in results):
        raise RuntimeError("the cache is off, or is not the one that this benchmark made")
    first, later, again = (statistics.median(results[k][0] for results in warm) for k in range(3))
    print(
        f"{label} for {target}: compiled in {cold[1][0]:.0f} ms; from disk {first:.2f} ms for a process's first "
        f"kernel and {later:.2f} ms for a later one; from memory {again:.2f} ms"
    )


if __name__ == "__main__":
    for target in (HOPPER, "cpu"):
        report("GEMM", gemm, target)
