"""Times the tuning of 100 configurations of the GEMM, from an empty cache, with each result checked.

Run it from the repository's root: python -m benchmarks.tuning
"""

import argparse
import collections
import itertools
import operator
import os
import tempfile
import time

import tilewright as tw
from examples.gemm import matmul

SIDES = [
    (64, 64),
    (64, 128),
    (128, 64),
    (128, 128),
    (64, 256),
    (256, 64),
    (128, 192),
    (192, 128),
    (128, 256),
    (256, 128),
]

# The planner overrides many hints, so the usual sweep repeats itself. Forcing the stages makes more distinct kernels.
SWEEPS = {
    "hints": [
        {"tile": (m, n, k), "stages": stages, "threads": threads}
        for (m, n), k, stages, threads in itertools.product(SIDES, (32, 64), (2, 3, 4), (128, 256))
    ][-100:],
    "forced": [
        {"tile": (m, n, k), "pass_configs": {"tw.stages": stages, "tw.widen_tiles": False}}
        for (m, n), k, stages in itertools.product(SIDES, (32, 64), (1, 2, 3, 4, 5))
    ],
}


def main() -> None:
    target = tw.resolve_target("auto")
    on_gpu = target.kind == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096 if on_gpu else 256, help="M, N and K")
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, default=list(SWEEPS) if on_gpu else ["hints"])
    arguments = parser.parse_args()
    size, dtype = arguments.size, "bfloat16" if on_gpu else "float32"
    if on_gpu:
        import torch

        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(f"{size}^3 {dtype} for {target}, on {len(os.sched_getaffinity(0))} cores")

    def gemm(tile: tuple[int, int, int], threads: int = 128, stages: int = 3) -> object:
        return matmul(size, size, size, tile, dtype, threads, stages)

    for name in arguments.sweeps:
        tuner = tw.AutoTuner(gemm, SWEEPS[name]).set_compile_args(-1, target).set_profile_args(ref_prog=operator.matmul)
        with tempfile.TemporaryDirectory() as folder:
            tw.cache.configure(folder)
            start = time.perf_counter()
            result = tuner.run()
            cold = time.perf_counter()
            tuner.run()
            warm = time.perf_counter()
        counts = collections.Counter(trial.outcome for trial in result.trials)
        print(f"{name}: {len(result.trials)} configurations in {cold - start:.1f} s; again, {warm - cold:.2f} s")
        print("  " + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
        print(f"  {result.config}: {result.latency:.4f} ms; the reference takes {result.ref_latency:.4f} ms")
        print(f"  {result.kernel.get_profiler().report()}", flush=True)


if __name__ == "__main__":
    main()
