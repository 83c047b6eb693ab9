"""Helpers for tests of kernels."""

import importlib.util
import random
from typing import Any

import numpy as np

from . import _core

_NEAR_MISS = 10
"""How many times the tolerance an excused element may be off by."""


def set_random_seed(seed: int = 42) -> None:
    """Seeds the global generators of Python, NumPy and, if it is installed, PyTorch."""
    random.seed(seed)
    np.random.seed(seed)
    if importlib.util.find_spec("torch") is not None:
        import torch

        torch.manual_seed(seed)


def _float64(array: Any) -> np.ndarray:
    return array.detach().cpu().double().numpy() if hasattr(array, "detach") else np.asarray(array).astype(np.float64)


def torch_assert_close(
    a: Any,
    b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 1e-3,
    *,
    base_name: str = "the result",
    ref_name: str = "the reference",
) -> None:
    """Compares PyTorch or NumPy arrays with the reference `b`, and excuses a share of near misses.

    A near miss is within ten times the tolerance, plus `rtol` of the reference's root mean square. A larger error, or a
    NaN or an infinity that the reference lacks, is never excused.
    """
    got, want = _float64(a), _float64(b)
    if got.shape != want.shape:
        raise AssertionError(f"{base_name} has the shape {got.shape}, but {ref_name} has {want.shape}")
    missed = ~np.isclose(got, want, rtol, atol, equal_nan=True)
    finite = want[np.isfinite(want)]
    usual = np.sqrt(np.square(finite).sum() / max(finite.size, 1))
    gross = ~np.isclose(got, want, _NEAR_MISS * rtol, _NEAR_MISS * atol + rtol * usual, equal_nan=True)
    if gross.any() or missed.sum() > max_mismatched_ratio * missed.size:
        where = tuple(map(int, np.argwhere(gross if gross.any() else missed)[0]))
        raise AssertionError(
            f"{missed.sum()} of {missed.size} elements differ, {gross.sum()} of them grossly (rtol={rtol}, "
            f"atol={atol}, max_mismatched_ratio={max_mismatched_ratio}); at {where}, {base_name} is {got[where]} and "
            f"{ref_name} is {want[where]}"
        )


def requires_cuda(test: Any) -> Any:
    """Makes pytest skip a test where there is no GPU."""
    import pytest

    return pytest.mark.skipif(not _core.has_cuda_device(), reason="needs a CUDA device")(test)
