"""Passes over lowered loops. Each takes what `lower` or `ScheduleOps` gives, and leaves it as it was."""

from .te.lowered import LoweredFunc


def VectorizeLoop(stmt: object, enable_vectorize: bool = True) -> LoweredFunc:
    """Leaves `vectorize`'s marks for the back end, which alone knows the vectors' width; or removes them."""
    lowered = LoweredFunc.of(stmt)
    return lowered if enable_vectorize else LoweredFunc(lowered.node.without_vectors())


def UnrollLoop(
    stmt: object,
    auto_unroll_max_step: int = 0,
    auto_unroll_max_depth: int = 8,
    auto_unroll_max_extent: int = 0,
    unroll_explicit: bool = True,
) -> LoweredFunc:
    """Writes out the loops that `unroll` marked, and inner loops within the limits; or only marks the latter too."""
    limits = auto_unroll_max_step, auto_unroll_max_depth, auto_unroll_max_extent
    return LoweredFunc(LoweredFunc.of(stmt).node.unrolled(*limits, bool(unroll_explicit)))
