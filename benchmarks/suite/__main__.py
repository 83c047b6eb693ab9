"""Checks the library's kernels on the GPU, times them in turn with their peers, and writes a table and a chart.

Run it from the repository's root: python -m benchmarks.suite
"""

import argparse
import fnmatch
import importlib
import pathlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from benchmarks.gemm import in_turn

from . import report
from .assembly import assembly_of, kernels_of
from .cases import Row

FAMILIES = ["products", "precision", "attention", "plain_attention", "rows"]

Shape = tuple[Any, ...]


def parse_arguments(rows: list[Row]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"rows: {'; '.join(row.name for row in rows)}")
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="PATTERN", help="such as 'matmul*'")
    parser.add_argument("--fresh", type=int, metavar="SEED", help="draw new shapes, odd ones included")
    parser.add_argument("--count", type=int, default=10, help="of fresh shapes for each row")
    parser.add_argument("--output", type=pathlib.Path, default="build/suite", help="the folder to write to")
    arguments = parser.parse_args()
    for pattern in arguments.rows:
        if not fnmatch.filter([row.name for row in rows], pattern):
            parser.error(f"no row matches {pattern!r}; see --help")
    return arguments


def shapes_of(row: Row, seed: int | None, count: int) -> list[Shape]:
    if seed is None:
        return list(row.shapes)
    generator = random.Random(seed)
    return [row.draw(generator) for _ in range(count)]


def compile_kernels(row: Row, shape: Shape) -> None:
    row.trial(*shape).ours()


def measure(row: Row, shape: Shape) -> report.Result:
    torch.manual_seed(0)
    trial = row.trial(*shape)
    error = trial.check(trial.ours())
    assembly = assembly_of(kernels_of(trial.ours))
    calls = [trial.ours] if trial.peer is None else [trial.ours, trial.peer]
    ours, *peer = in_turn(*calls)
    rate = 1e-9 * trial.work / ours
    figure = peer[0] / ours if peer else rate
    return report.Result(" ".join(map(str, shape)), 1e3 * ours, rate, figure, error, assembly)


def main() -> None:
    rows = [row for family in FAMILIES for row in importlib.import_module(f"{__package__}.{family}").ROWS]
    arguments = parse_arguments(rows)
    if not torch.cuda.is_available():
        sys.exit("The suite needs a GPU.")
    rows = [row for row in rows if any(fnmatch.fnmatch(row.name, pattern) for pattern in arguments.rows)]
    cases = [(row, shape) for row in rows for shape in shapes_of(row, arguments.fresh, arguments.count)]

    with ThreadPoolExecutor(16) as pool:
        compiles = [pool.submit(compile_kernels, *case) for case in cases]

    results: dict[str, list[report.Result]] = {}
    failures = []
    for (row, shape), compiled in zip(cases, compiles, strict=True):
        try:
            compiled.result()
            result = measure(row, shape)
        except Exception as error:  # The other shapes are still worth their time; the exit status tells.
            failures.append(f"FAILED {row.name} {shape}: {type(error).__name__}: {error}")
            print(failures[-1], flush=True)
        else:
            results.setdefault(row.name, []).append(result)
            print(report.line(row, result), flush=True)
            if result.assembly.serialised:
                failures.append(f"FAILED {row.name} {shape}: ptxas serialised its wgmma")

    measured = [(row, results[row.name]) for row in rows if row.name in results]
    print(f"\n{report.summary(measured)}", flush=True)
    arguments.output.mkdir(parents=True, exist_ok=True)
    report.write_table(arguments.output / "suite.md", torch.cuda.get_device_name(), measured)
    report.write_chart(arguments.output / "suite.svg", torch.cuda.get_device_name(), measured)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
