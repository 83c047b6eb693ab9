"""Reads models from other frameworks."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..expr import IRModule

__all__ = ["from_onnx"]


def from_onnx(
    model: Any,
    shape: Mapping[str, Sequence[int]] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """Gives a module and its parameters, for `relay.build`.

    Args:
        model: An `onnx.ModelProto`, the path of a file, or its bytes.
        shape: By name, the shapes of inputs whose sizes the model leaves open.
        dtype: The type of inputs for which the model names none; one for all, or by name.
        opset: Takes the place of the model's version of the standard operators.
        freeze_params: Weights become constants, and there are no parameters. Otherwise those of a floating-point type
            become variables, whose values are the parameters.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("from_onnx needs the onnx package: pip install 'tilewright[onnx]'", name="onnx")
    from ._reader import read

    return read(model, shape or {}, dtype, opset, freeze_params)
