"""Checks rows, times them in turn with their peers, and writes a table and a chart."""

import argparse
import fnmatch
import pathlib
import random
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from . import report
from .assembly import Assembly
from .cases import UNITS, Row

Shape = tuple[Any, ...]


class Device(NamedTuple):
    name: Callable[[], str]
    in_turn: Callable[..., list[float]]
    """The milliseconds of each call."""
    assembly: Callable[[Callable[[], object]], Assembly] | None = None
    compile_threads: int = 0
    """If there are any, they compile all the kernels before the first is timed."""


def parse_arguments(description: str, rows: list[Row], output: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, epilog=f"rows: {'; '.join(row.name for row in rows)}")
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="PATTERN", help="such as 'matmul*'")
    parser.add_argument("--fresh", type=int, metavar="SEED", help="draw new shapes, odd ones included")
    parser.add_argument("--count", type=int, default=10, help="of fresh shapes for each row")
    parser.add_argument("--output", type=pathlib.Path, default=output, help="the folder to write to")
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


def measure(device: Device, row: Row, shape: Shape) -> report.Result:
    torch.manual_seed(0)
    trial = row.trial(*shape)
    error = trial.check(trial.ours())
    assembly = device.assembly(trial.ours) if device.assembly else None
    ours, *peers = device.in_turn(trial.ours, *trial.peers)
    rate = 1e3 * trial.work / ours / UNITS[row.unit]
    figure = min(peers) / ours if peers else rate
    return report.Result(" ".join(map(str, shape)), 1e3 * ours, rate, figure, error, assembly)


def run(description: str, rows: list[Row], device: Device, output: str) -> None:
    """A whole command, from its arguments to its exit status."""
    arguments = parse_arguments(description, rows, output)
    name = device.name()
    rows = [row for row in rows if any(fnmatch.fnmatch(row.name, pattern) for pattern in arguments.rows)]
    cases = [(row, shape) for row in rows for shape in shapes_of(row, arguments.fresh, arguments.count)]

    if device.compile_threads:
        # A failure comes again when its shape is measured.
        with ThreadPoolExecutor(device.compile_threads) as pool:
            for case in cases:
                pool.submit(compile_kernels, *case)

    results: dict[str, list[report.Result]] = {}
    failures = []
    for row, shape in cases:
        try:
            result = measure(device, row, shape)
        except Exception as error:  # The other shapes are still worth their time; the exit status tells.
            failures.append(f"FAILED {row.name} {shape}: {type(error).__name__}: {error}")
            print(failures[-1], flush=True)
        else:
            results.setdefault(row.name, []).append(result)
            print(report.line(row, result), flush=True)
            if result.assembly and result.assembly.serialised:
                failures.append(f"FAILED {row.name} {shape}: ptxas serialised its wgmma")

    measured = [(row, results[row.name]) for row in rows if row.name in results]
    print(f"\n{report.summary(measured)}", flush=True)
    arguments.output.mkdir(parents=True, exist_ok=True)
    report.write_table(arguments.output / "suite.md", name, measured)
    report.write_chart(arguments.output / "suite.svg", name, measured)
    if failures:
        sys.exit("\n".join(failures))
