"""Checks kernels on all the CPU's cores, times them in turn with their peers, and writes a table and a chart.

Run it from the repository's root: python -m benchmarks.cpu
"""

import importlib
import os

import torch

from benchmarks.suite.runner import Device, run

from .timing import in_turn

FAMILIES = [
    "products",
    "attention",
    "rows",
    "examples",
    "contractions",
]


def device_name() -> str:
    return f"{len(os.sched_getaffinity(0))} cores with {torch.backends.cpu.get_cpu_capability()}"


if __name__ == "__main__":
    # The examples name no target, and would take a GPU if there is one.
    os.environ["TILEWRIGHT_DEFAULT_TARGET"] = "cpu"
    rows = [row for family in FAMILIES for row in importlib.import_module(f"{__package__}.{family}").ROWS]
    run(__doc__, rows, Device(device_name, in_turn), "build/cpu")
