"""The CPU benchmarks. Each family is a module with `ROWS`, as in `benchmarks.suite`."""
