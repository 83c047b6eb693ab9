"""Checks four kinds of work through each interface, and times them in turn with PyTorch.

Run it from the repository's root: python -m benchmarks.interfaces cuda, or cpu. It needs a C++ compiler.
"""

import argparse
import functools
import os
import pathlib
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from benchmarks import gemm
from benchmarks.cpu import timing
from examples.gemm import check

from . import native
from .works import INTERFACES, WORKS, Case, Run

TOLERANCES = {"float16": 2**-9, "float32": 2e-5}
SMALL_CALLS = 200


def microseconds(case: Case, runs: list[Run]) -> list[float]:
    """Of the device's work if the case is large. If it is small, of a call in a series that ends with a wait."""
    if case.size == "large":
        in_turn = gemm.in_turn if case.target == "cuda" else timing.in_turn
        return [1e3 * time for time in in_turn(*(functools.partial(run, 1) for run in runs))]

    def series(run: Run) -> None:
        run(SMALL_CALLS)
        if case.target == "cuda":
            torch.cuda.synchronize()

    times = timing.in_turn(*(functools.partial(series, run) for run in runs), duration=0.01)
    return [1e3 * time / SMALL_CALLS for time in times]


def compiled(case: Case, interface: str) -> Run | None:
    run = INTERFACES[interface](case)
    if run:
        run(1)
    return run


def measure(case: Case, pending: dict[str, Future[Run | None]], failures: list[str]) -> str:
    """A row of the table."""
    title = f"{case.work.name} {'x'.join(map(str, case.sizes))}"
    exact = case.work.pytorch(*(array.double() for array in case.inputs))
    runs = {}
    for name, future in pending.items():
        try:
            if run := future.result():
                check(run(1).double(), exact, TOLERANCES[case.dtype])
                runs[name] = run
        except Exception as error:  # The others are still worth their time; the exit status tells.
            failures.append(f"FAILED {title}, {name}: {type(error).__name__}: {error}")
            print(failures[-1], flush=True)
    peer, *own = microseconds(case, [case.pytorch(), *runs.values()])
    shares = {name: f"{min(own) / time:.2f}" for name, time in zip(runs, own, strict=True)}
    cells = [title, f"{min(own):.4g}", f"{peer / min(own):.2f}", *(shares.get(name, "") for name in INTERFACES)]
    return f"| {' | '.join(cells)} |"


def main(folder: pathlib.Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["cuda", "cpu"])
    target = parser.parse_args().target
    if target == "cpu":
        os.environ["TILEWRIGHT_JIT_DEVICE"] = "cpu"
    torch.backends.cudnn.benchmark = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        shim = pool.submit(native.build, folder)
        cases = [Case(work, size, target, folder, shim) for size in ("small", "large") for work in WORKS]
        pending = [{name: pool.submit(compiled, case, name) for name in INTERFACES} for case in cases]
    print(f"| Work | Best, µs | Against PyTorch | {' | '.join(INTERFACES)} |\n{'|---' * (3 + len(INTERFACES))}|")
    failures: list[str] = []
    for case, futures in zip(cases, pending, strict=True):
        print(measure(case, futures, failures), flush=True)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(pathlib.Path(scratch))
