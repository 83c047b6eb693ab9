"""The library's kernels against their peers. `python -m benchmarks.suite --help` gives the options."""

import pathlib
import sys

# The examples are scripts, which import their neighbours by name.
sys.path.append(str(pathlib.Path(__file__).parents[2] / "examples"))
