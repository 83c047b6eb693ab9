"""Benchmarks, each run from the repository's root as `python -m benchmarks.NAME`."""

import pathlib
import sys

# The examples are scripts, which import their neighbours by name.
sys.path.append(str(pathlib.Path(__file__).parents[1] / "examples"))
