"""What the examples share: the `--target` option, moving arrays to the device, and the check."""

import argparse
import os
from collections.abc import Callable
from typing import Any

import numpy as np

import tilewright as tw

_rng = np.random.default_rng(0)


def choose_target(description: str | None, needs_hopper: bool = False) -> None:
    """Makes the command line's target the default of `tw.jit`. A missing Hopper is simulated if it is needed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--target", help='"auto", "cuda", "cpu", "sim", or one with options, such as "sim -arch=sm_80"')
    if target := parser.parse_args().target:
        os.environ["TILEWRIGHT_DEFAULT_TARGET"] = target
    elif needs_hopper and tw.resolve_target().arch != "sm_90a":
        os.environ["TILEWRIGHT_DEFAULT_TARGET"] = "sim"


def normal(*shape: int, dtype: str = "float16") -> np.ndarray:
    return _rng.standard_normal(shape).astype(dtype)


def call(kernel: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Calls a kernel on NumPy arrays, through PyTorch if it runs on a GPU."""
    if not tw.resolve_target().runs_on_cuda:
        return kernel(*arrays)
    import torch

    result = kernel(*(torch.from_numpy(array).cuda() for array in arrays))
    return result.cpu().numpy() if torch.is_tensor(result) else [tensor.cpu().numpy() for tensor in result]


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def check(name: str, result: np.ndarray, exact: np.ndarray, tolerance: float) -> None:
    """Raises unless every element is within `tolerance`, relative to its own size plus the usual size."""
    if result.shape != exact.shape:
        raise AssertionError(f"{name}: the shape is {result.shape}, not {exact.shape}")
    worst = float((abs(result.astype(np.float64) - exact) / (abs(exact) + exact.std())).max())
    if not worst <= tolerance:
        raise AssertionError(f"{name}: an element is wrong by {worst:.1e} of its size; {tolerance:.1e} is allowed")
    print(f"{name}: correct (worst error {worst:.1e})")
