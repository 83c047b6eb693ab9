"""Times the host's work: compiling the GEMM, and calling a kernel that does next to nothing.

Run it from the repository's root: python -m benchmarks.overheads
"""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import tilewright as tw
import tilewright.language as T
from examples.gemm import matmul

HOPPER = {"kind": "cuda", "arch": "sm_90a"}


def median_seconds(call: Callable[[], object], repeat: int, number: int = 1) -> float:
    return statistics.median(timeit.repeat(call, repeat=repeat, number=number)) / number


def time_compiles(tile: tuple[int, int, int], threads: int) -> None:
    trace = partial(matmul, 4096, 4096, 4096, tile, threads=threads)
    tracing = median_seconds(trace, repeat=9)
    to_source = median_seconds(lambda: tw.lower(trace(), target=HOPPER), repeat=9)
    nvrtc = statistics.median(tw.compile(trace(), target=HOPPER).nvrtc_seconds for _ in range(3))
    print(
        f"GEMM with {tile} tiles for sm_90a: {to_source * 1e3:.1f} ms to source, of which tracing "
        f"{tracing * 1e3:.1f} ms; then NVRTC {nvrtc * 1e3:.0f} ms"
    )


def time_calls() -> None:
    vector = T.Tensor((32,), "float32")

    @T.prim_func
    def add(A: vector, B: vector, C: vector):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                C[i] = A[i] + B[i]

    def report(label: str, call: Callable[[], object]) -> None:
        print(f"{label}: {median_seconds(call, repeat=21, number=500) * 1e6:.2f} us a call")

    arrays = list(np.zeros((3, 32), np.float32))
    report("three NumPy arrays", partial(tw.compile(add, target="cpu"), *arrays))
    report("numpy.add", partial(np.add, *arrays))
    if tw.resolve_target("auto").kind == "cuda":
        import torch

        a, b, c = torch.zeros(3, 32, device="cuda")
        report("three PyTorch tensors on the GPU", partial(tw.compile(add, target="cuda"), a, b, c))
        report("torch.add", partial(torch.add, a, b, out=c))


if __name__ == "__main__":
    tw.disable_cache()
    time_compiles((128, 128, 32), threads=128)
    time_compiles((128, 256, 64), threads=256)
    time_calls()
