"""ONNX's operators that change the size of an image."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._layers import Sizes, conv
from ._movement import dimensions, pad, slice_of
from ._registry import converts
from ._values import Value, call, cast, dtype_of, integers, is_float, known, require, require_size, widened

# Where a place of the result lies in the input, given the scale and both sizes.
_COORDINATES: dict[str, Callable[..., np.ndarray]] = {
    "asymmetric": lambda at, scale, old, new: at / scale,
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 if new > 1 else at,
    "align_corners": lambda at, scale, old, new: at * (old - 1) / max(new - 1, 1),
}
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def _interpolate(x: Value, at: np.ndarray, axis: int) -> Value:
    before = np.floor(at).astype("int64")
    weight = (at - before).astype(dtype_of(x)).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    low, high = (call("take", x, index, axis=axis, mode="clip") for index in (before, before + 1))
    return call("add", call("multiply", low, 1 - weight), call("multiply", high, weight))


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
    for name, value, choices in (
        ("mode", mode, ["nearest", "linear"] if is_float(x) else ["nearest"]),
        ("coordinate_transformation_mode", coordinate_transformation_mode, list(_COORDINATES)),
        ("nearest_mode", nearest_mode, list(_ROUNDINGS)),
        ("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ["stretch"]),
    ):
        require(value in choices, f"{name} must be one of {choices}, but is {value!r}")
    axes = dimensions(range(len(x.shape)) if axes is None else axes, x)
    # Coordinates are in float32, as ONNX Runtime's are, so that both take the same nearest element.
    factors = known([] if scales is None else scales, "the scales").astype("float32").reshape(-1)
    lengths = integers([] if sizes is None else sizes, "the sizes")
    require({len(factors), len(lengths)} == {0, len(axes)}, f"either {len(axes)} scales or as many sizes are needed")
    olds = np.array([x.shape[axis] for axis in axes], "float32")
    require(olds.all(), f"the shape {x.shape} is empty")
    factors = np.array(lengths, "float32") / olds if lengths else factors
    require((factors > 0).all(), f"the scales must be positive, but are {factors}")

    result = widened(x) if mode == "linear" else x
    for axis, scale, new in zip(axes, factors, lengths or integers(olds * factors, "the sizes"), strict=True):
        if scale == 1:
            continue
        require_size([new])
        at = _COORDINATES[coordinate_transformation_mode](np.arange(new, dtype="float32"), scale, x.shape[axis], new)
        at = at.clip(0, x.shape[axis] - 1)
        if mode == "linear":
            result = _interpolate(result, at, axis)
        else:
            result = call("take", result, _ROUNDINGS[nearest_mode](at).astype("int64"), axis=axis, mode="clip")
    return cast(result, dtype_of(x))


def _spread(x: Value, axis: int, stride: int) -> Value:
    """Puts `stride - 1` zeros after each element."""
    shape = list(x.shape)
    shape[axis] *= stride
    padded = pad(call("expand_dims", x, axes=[axis + 1]), [0, stride - 1], axes=[axis + 1])
    return call("reshape", padded, shape=shape)


@converts("ConvTranspose")
def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = (),
    auto_pad: str = "NOTSET",
    pads: Sizes | None = None,
    strides: Sizes | None = None,
    dilations: Sizes | None = None,
    output_padding: Sizes | None = None,
) -> Value:
    """A convolution of the spread image with the mirrored kernel."""
    require(auto_pad == "NOTSET", "auto_pad is not supported; give pads")
    rank = len(x.shape) - 2
    require(rank > 0 and len(weight.shape) == rank + 2, f"the shapes {x.shape} and {weight.shape} do not fit")
    channels, filters, *kernel = weight.shape
    require(group > 0 and channels % group == 0, f"{channels} channels do not divide into {group} groups")
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads, extra = pads or [0] * 2 * rank, output_padding or [0] * rank
    require(
        len(strides) == len(dilations) == len(extra) == len(pads) / 2 == rank and min(strides) > 0,
        f"strides, dilations, pads and output_padding must suit {rank} spatial dimensions",
    )
    axes = list(range(2, rank + 2))
    for axis, stride in zip(axes, strides, strict=True):
        x = _spread(x, axis, stride)
    reach = (np.array(kernel) - 1) * dilations
    x = pad(x, [*(reach - pads[:rank]), *(reach - pads[rank:] + extra - strides + 1)], axes=axes)

    weight = slice_of(weight, [-1] * rank, [-(2**62)] * rank, axes, [-1] * rank)
    weight = call("reshape", weight, shape=[group, channels // group, filters, -1])
    weight = call("transpose", weight, axes=[0, 2, 1, 3])
    weight = call("reshape", weight, shape=[group * filters, channels // group, *kernel])
    return conv(x, weight, bias, group=group, kernel_shape=kernel_shape, dilations=dilations)


@converts("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(mode in ("DCR", "CRD"), f"mode must be 'DCR' or 'CRD', but is {mode!r}")
    require(len(x.shape) == 4 and blocksize > 0, f"the shape {x.shape} has no blocks of size {blocksize}")
    batch, _, height, width = x.shape
    depth = [blocksize, blocksize, -1] if mode == "DCR" else [-1, blocksize, blocksize]
    x = call("reshape", x, shape=[batch, *depth, height, width])
    x = call("transpose", x, axes=[0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3])
    return call("reshape", x, shape=[batch, -1, height * blocksize, width * blocksize])
