"""The library's kernels against their peers. `python -m benchmarks.suite --help` gives the options."""
