"""ONNX's operators that change the size of an image."""

from typing import Any

import numpy as np

from ..image import resize_axis
from ._layers import Sizes
from ._movement import dimensions
from ._registry import converts
from ._values import Value, call, cast, dtype_of, expression, integers, known, require, widened


@converts("Resize")
def _resize(
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sizes | None = None,
    antialias: int = 0,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0,
    opset: int,
) -> Value:
    """`roi`, `exclude_outside` and the last two attributes matter only in modes that are refused."""
    require(opset >= 11, "it needs opset 11 or later")
    require(not antialias, "antialias is not supported")
    require(mode in ("nearest", "linear"), f"mode must be 'nearest' or 'linear', but is {mode!r}")
    require(keep_aspect_ratio_policy == "stretch", "keep_aspect_ratio_policy must be 'stretch'")
    axes = dimensions(range(len(x.shape)) if axes is None else axes, x)
    # Coordinates are in float32, as ONNX Runtime's are, so that both take the same nearest element.
    factors = known([] if scales is None else scales, "the scales").astype("float32").reshape(-1)
    lengths = integers([] if sizes is None else sizes, "the sizes")
    require({len(factors), len(lengths)} == {0, len(axes)}, f"either {len(axes)} scales or as many sizes are needed")
    olds = np.array([x.shape[axis] for axis in axes], "float32")
    require(olds.all(), f"the shape {x.shape} is empty")
    factors = np.array(lengths, "float32") / olds if lengths else factors
    require((factors > 0).all(), f"the scales must be positive, but are {factors}")

    result, rounding = (expression(widened(x)), None) if mode == "linear" else (expression(x), nearest_mode)
    for axis, scale, new in zip(axes, factors, lengths or integers(olds * factors, "the sizes"), strict=True):
        result = resize_axis(result, axis, new, coordinate_transformation_mode, rounding, scale)
    return cast(result, dtype_of(x))


@converts("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"mode must be 'DCR' or 'CRD', but is {mode!r}")
    require(len(x.shape) == 4 and blocksize > 0, f"the shape {x.shape} has no blocks of size {blocksize}")
    batch, _, height, width = x.shape
    depth = [blocksize, blocksize, -1] if mode == "DCR" else [-1, blocksize, blocksize]
    x = call("reshape", x, shape=[batch, *depth, height, width])
    x = call("transpose", x, axes=[0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3])
    return call("reshape", x, shape=[batch, -1, height * blocksize, width * blocksize])
