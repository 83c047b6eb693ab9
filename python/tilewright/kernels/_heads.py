"""The arguments that all kinds of attention share."""

import math

from .._core import ArgumentError
from ._dispatch import Array


def check_heads(name: str, q: Array, k: Array, rank: int) -> int:
    """Gives the size of a head. `q` has `rank` dimensions and `k` has four; both end in heads and that size."""
    if len(q.shape) != rank or len(k.shape) != 4 or k.shape[2] == 0 or q.shape[-2] % k.shape[2] != 0:
        raise ArgumentError(
            f"{name}: the queries must have {rank} dimensions and the keys 4, and each key head must serve equally "
            f"many query heads, but their shapes are {tuple(q.shape)} and {tuple(k.shape)}"
        )
    return int(q.shape[-1])


def scale_for(name: str, scale: float | None, dim: int) -> float:
    if scale is None:
        return 1 / math.sqrt(max(dim, 1))
    if not 0 < scale < math.inf:
        raise ArgumentError(f"{name}: the scale must be positive and finite, but is {scale}")
    return float(scale)
