"""Times the plain tile GEMM in turn with cuBLAS, in bfloat16, after checking every element of its result.

Run it from the repository's root: python -m benchmarks.gemm
"""

import argparse
import ast
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import tilewright as tw
from examples.gemm import check, matmul
from tilewright.profiler import do_bench

Sizes = tuple[int, int, int]

SHAPES = [(2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096), (3000, 5000, 1000)]
TILES = [(128, 256, 64), (256, 128, 64), (128, 128, 64), (128, 192, 64)]
TEXTBOOK_SHAPE = (4096, 4096, 4096)

MILLISECONDS_PER_TIMING = 40
ROUNDS = 4


class Config(NamedTuple):
    tile: Sizes
    threads: int
    stages: int

    def __str__(self) -> str:
        return f"{spell(self.tile)}, {self.threads} threads, {self.stages} stages"


TEXTBOOK = Config((128, 128, 32), threads=128, stages=3)


def spell(sizes: Sizes) -> str:
    return "x".join(map(str, sizes))


def sizes(text: str) -> Sizes:
    m, n, k = map(int, text.split("x"))
    return m, n, k


def pass_config(text: str) -> tuple[str, object]:
    key, value = text.split("=")
    return key, ast.literal_eval(value)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=sizes, nargs="*", default=SHAPES, metavar="MxNxK")
    parser.add_argument("--tiles", type=sizes, nargs="+", default=TILES, metavar="MxNxK")
    parser.add_argument("--threads", type=int, default=256)
    parser.add_argument("--stages", type=int, default=3)
    parser.add_argument("--config", type=pass_config, nargs="+", default=[], metavar="KEY=VALUE", help="pass_configs")
    parser.add_argument("--no-textbook", action="store_true", help=f"leave out {TEXTBOOK}")
    parser.add_argument("--explain", action="store_true", help="print the compiler's choices for each kernel")
    return parser.parse_args()


def median_milliseconds(call: Callable[[], object]) -> float:
    return do_bench(call, warmup=0, rep=MILLISECONDS_PER_TIMING, return_mode="median", target="cuda")


def in_turn(*calls: Callable[[], object], timer: Callable[..., float] = median_milliseconds) -> list[float]:
    """The milliseconds of each call. The order flips each round, so that no call always follows the same one."""
    rounds = []
    for number in range(ROUNDS):
        step = -1 if number % 2 else 1
        rounds.append([timer(call) for call in calls[::step]][::step])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare(torch: Any, shape: Sizes, kernels: dict[Config, Future[tw.JITKernel]], explain: bool) -> float:
    """Picks the fastest kernel, then times it afresh in turn with cuBLAS, since the clock sags under load."""
    m, n, k = shape
    a, b, c = (torch.randn(size, dtype=torch.bfloat16, device="cuda") for size in ((m, k), (k, n), (m, n)))
    exact = a.double() @ b.double()
    operations = 2e-9 * m * n * k
    print(spell(shape))

    times = {}
    for config, future in kernels.items():
        kernel = future.result()
        if explain:
            print(kernel.explain())
        c.fill_(float("nan"))
        kernel(a, b, c)
        worst = check(c.double(), exact, tolerance=2**-8)
        times[config] = median_milliseconds(partial(kernel, a, b, c))
        print(f"  {config}: {operations / times[config]:.0f} TFLOP/s, worst error {worst:.1e}", flush=True)

    best = min(times, key=times.__getitem__)
    calls = partial(kernels[best].result(), a, b, c), partial(torch.matmul, a, b, out=c)
    ours, theirs = (operations / milliseconds for milliseconds in in_turn(*calls))
    print(f"  in turn, {spell(best.tile)}: {ours:.0f} TFLOP/s, cuBLAS {theirs:.0f}, ratio {ours / theirs:.3f}")
    return ours / theirs


def main() -> None:
    arguments = parse_arguments()
    if tw.resolve_target("auto").kind != "cuda":
        print("The comparison with cuBLAS is skipped: there is no GPU.", file=sys.stderr)
        return
    import torch

    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    configs = [Config(tile, arguments.threads, arguments.stages) for tile in arguments.tiles]
    cases = [(shape, configs) for shape in arguments.shapes]
    if not arguments.no_textbook:
        cases.append((TEXTBOOK_SHAPE, [TEXTBOOK]))

    with ThreadPoolExecutor() as pool:

        def start(shape: Sizes, config: Config) -> Future[tw.JITKernel]:
            func = matmul(*shape, config.tile, threads=config.threads, stages=config.stages)
            return pool.submit(tw.compile, func, target="cuda", pass_configs=dict(arguments.config))

        compiled = [(shape, {config: start(shape, config) for config in tried}) for shape, tried in cases]

    ratios = [compare(torch, shape, kernels, arguments.explain) for shape, kernels in compiled]
    if arguments.shapes:
        print(f"geometric mean over the shapes: {statistics.geometric_mean(ratios[: len(arguments.shapes)]):.3f}")
    if not arguments.no_textbook:
        print(f"textbook configuration: {ratios[-1]:.3f}")


if __name__ == "__main__":
    main()
