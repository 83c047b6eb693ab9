"""Times the examples' own source on the GPU, compiled by Tilewright and by TileLang if that is installed.

Each compiler runs in a process of its own. They take turns on each example, and their results must agree.
Examples that call the kernel library are given a tile that suits the threads in their source, in place of the library's
choice, which counts on our planner.

Run it from the repository's root: python -m benchmarks.examples
"""

import importlib
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import torch
from triton.testing import do_bench

from benchmarks import compilers

ROUNDS = 3
# Two orders of summation, each rounded to float16.
TOLERANCE = 2e-2


def normal(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, device="cuda", generator=generator)


def heads(*shape: int, count: int = 3) -> list[torch.Tensor]:
    return list(normal(count, *shape))


def gemm(module: Any) -> Callable[[], Any]:
    kernel = module.tw.compile(module.matmul(4096, 4096, 4096, dtype="float16"), out_idx=[-1])
    return partial(kernel, *heads(4096, 4096, count=2))


def attention_backward(module: Any) -> Callable[[], Any]:
    shape = (64, 4096, 64)
    log_sum = torch.full(shape[:2], 8.0, device="cuda")
    return partial(module.attention_backward(*shape), *heads(*shape, count=5), log_sum)


def block_sparse_attention(module: Any) -> Callable[[], Any]:
    mask = (normal(32, 64, 64) > 0.5) | torch.eye(64, dtype=torch.bool, device="cuda")
    return partial(module.block_sparse_attention, *heads(32, 4096, 128), mask, 128**-0.5)


def mla_decode(module: Any) -> Callable[[], Any]:
    lengths = torch.full((64,), 4096, dtype=torch.int32, device="cuda")
    return partial(module.mla_decode(64, 128, 4096), normal(64, 128, 576), normal(64, 4096, 576), lengths)


def grouped_gemm(module: Any) -> Callable[[], Any]:
    from tilewright.kernels import _dispatch, _tiling, products

    x, w = normal(8192, 4096), normal(8, 4096, 2048)
    offsets = torch.tensor([0, 900, 2100, 2100, 3777, 5000, 6144, 7001, 8192], dtype=torch.int32, device="cuda")
    program = products._grouped_matmul(_dispatch.machine_for(x, None))
    return partial(program(8, 2048, 4096, "float16", False, _tiling.Tiling(128, 128, 64)), x, w, offsets)


def dequantize_gemm(module: Any) -> Callable[[], Any]:
    from tilewright.kernels import _dispatch, quantized

    N, K, group = 28672, 8192, 128
    x, packed, scales = normal(16, K), normal(N, K // 4).view(torch.uint8), normal(K // group, N)
    program = quantized._int4_matmul(_dispatch.machine_for(x, None))
    return partial(program(N, K, group, "float16", quantized._Int4Tiling(16, 64, 256, 128)), x, packed, scales)


CASES: dict[str, Callable[[Any], Callable[[], Any]]] = {
    "gemm": gemm,
    "gemv": lambda module: partial(module.gemv(16384, 8192), normal(16384, 8192), normal(8192)),
    "split_k": lambda module: partial(module.split_k, normal(512, 16384), normal(16384, 1024)),
    "grouped_gemm": grouped_gemm,
    "dequantize_gemm": dequantize_gemm,
    "attention": lambda module: partial(module.attention(4, 16, 4096, 128), *heads(4, 16, 4096, 128)),
    "attention_backward": attention_backward,
    "block_sparse_attention": block_sparse_attention,
    "mla_decode": mla_decode,
    "convolution": lambda module: partial(module.convolution, normal(128, 28, 28, 256), normal(3, 3, 256, 256)),
    "linear_attention": lambda module: partial(module.linear_attention, *(x / 8 for x in heads(8192, 64, 128))),
    "rms_norm": lambda module: partial(module.rms_norm, normal(32768, 4096), normal(4096)),
    "top_k": lambda module: partial(module.top_k, normal(262144, 128, dtype=torch.float32), 8),
}


@cache
def prepared(name: str) -> Callable[[], Any]:
    return CASES[name](importlib.import_module(name))


def sample(name: str) -> Any:
    """Some of every result's elements, or why the compiler gave none."""
    try:
        results = prepared(name)()
        results = [results] if torch.is_tensor(results) else results
        return [result.flatten()[::97].double().cpu().numpy() for result in results]
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().splitlines()[0][:90]}"


def microseconds(name: str) -> float:
    return 1e3 * do_bench(prepared(name), warmup=2, rep=15, return_mode="median")


def verdict(ours: Any, theirs: Any) -> str | None:
    """Why the two cannot be compared, if they cannot."""
    if isinstance(theirs, str):
        return theirs
    worst = max((abs(a - b) / (abs(a) + a.std())).max() for a, b in zip(ours, theirs, strict=True))
    return None if worst <= TOLERANCE else f"the results differ by {worst:.1e}"


def main() -> None:
    packages = compilers.installed("tilelang")
    names = sys.argv[1:] or list(CASES)
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["torch", "triton.testing"])
    # A process for each pair compiles them all at once, and keeps a fault from spoiling the rest.
    workers = {(name, p): ProcessPoolExecutor(1, server, compilers.use, (p,)) for name in names for p in packages}
    with ThreadPoolExecutor(len(workers)) as pool:
        results = pool.map(lambda key: workers[key].submit(sample, key[0]).result(), workers)
        samples = dict(zip(workers, results, strict=True))

    ratios, failures = [], []
    for name in names:
        ours, *theirs = (samples[name, package] for package in packages)
        if isinstance(ours, str):
            failures.append(f"FAILED {name}: {ours}")
            continue
        obstacle = verdict(ours, theirs[0]) if theirs else "it is not installed"
        timed = packages[:1] if obstacle else packages
        rounds = [[workers[name, p].submit(microseconds, name).result() for p in timed] for _ in range(ROUNDS)]
        times = [statistics.median(side) for side in zip(*rounds, strict=True)]
        ratios += [] if obstacle else [times[1] / times[0]]
        print(
            f"{name:24}{times[0]:8.0f} us; TileLang: {obstacle or f'{times[1]:.0f} us, {ratios[-1]:.2f}x'}", flush=True
        )
    if ratios:
        print(f"geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}x")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
