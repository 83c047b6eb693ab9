"""Repeatable weights."""

import math

import numpy as np

from ...runtime import ndarray
from ..expr import Expr, Function, IRModule


def _initial(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if len(shape) < 2:
        return np.full(shape, name.endswith(("gamma", "var")), np.float32)
    bound = math.sqrt(6 / max((shape[0] + shape[1]) * math.prod(shape[2:]), 1))
    return (2 * random.random(shape, np.float32) - 1) * bound


def create_workload(net: Expr | Function, seed: int = 0) -> tuple[IRModule, dict[str, ndarray.NDArray]]:
    """The module, and a value for each parameter but "data".

    Matrices and OIHW kernels are Xavier-uniform. Vectors whose names end in "gamma" or "var" are 1, and others 0.
    """
    mod = IRModule.from_expr(net)
    random = np.random.default_rng(seed)
    weights = [parameter for parameter in mod["main"].params if parameter.name_hint != "data"]
    return mod, {x.name_hint: ndarray.array(_initial(x.name_hint, x.shape, random).astype(x.dtype)) for x in weights}
