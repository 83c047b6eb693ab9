"""References for the operators, in NumPy. They work in float64."""

from typing import Any

import numpy as np

from .nn.utils import get_pad_tuple, pair


def dilate_python(input_np: np.ndarray, strides: Any, dilation_value: float = 0.0) -> np.ndarray:
    """Spreads the elements `strides` apart."""
    shape = [(size - 1) * stride + 1 for size, stride in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = input_np
    return result


def conv2d_nchw_python(a_np: np.ndarray, w_np: np.ndarray, stride: Any, padding: Any, groups: int = 1) -> np.ndarray:
    """The cross-correlation of NCHW images with an OIHW filter, summed in float64."""
    top, left, bottom, right = get_pad_tuple(padding, w_np.shape[2:])
    padded = np.pad(a_np.astype(np.float64), [(0, 0), (0, 0), (top, bottom), (left, right)])
    down, across = pair(stride)
    windows = np.lib.stride_tricks.sliding_window_view(padded, w_np.shape[2:], (2, 3))[:, :, ::down, ::across]
    parts = zip(np.split(windows, groups, 1), np.split(w_np.astype(np.float64), groups), strict=True)
    sums = [np.tensordot(part, kernel, ((1, 4, 5), (1, 2, 3))) for part, kernel in parts]
    return np.concatenate(sums, 3).transpose(0, 3, 1, 2).astype(a_np.dtype)


def conv2d_nhwc_python(a_np: np.ndarray, w_np: np.ndarray, stride: Any, padding: Any, groups: int = 1) -> np.ndarray:
    """The kernel is HWIO, here and for HWCN."""
    result = conv2d_nchw_python(a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1), stride, padding, groups)
    return result.transpose(0, 2, 3, 1)


def conv2d_hwcn_python(a_np: np.ndarray, w_np: np.ndarray, stride: Any, padding: Any) -> np.ndarray:
    """The cross-correlation of HWCN images with an HWIO filter, summed in float64."""
    return conv2d_nhwc_python(a_np.transpose(3, 0, 1, 2), w_np, stride, padding).transpose(1, 2, 3, 0)


def depthwise_conv2d_python_nchw(input_np: np.ndarray, filter_np: np.ndarray, stride: Any, padding: Any) -> np.ndarray:
    """The filter is (channels, multiplier, height, width)."""
    kernel = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return conv2d_nchw_python(input_np, kernel, stride, padding, input_np.shape[1])


def conv2d_transpose_nchw_python(
    a_np: np.ndarray, w_np: np.ndarray, stride: Any, padding: Any, output_padding: Any = 0
) -> np.ndarray:
    """Each element adds its multiple of the IOHW kernel to the result."""
    top, left, bottom, right = get_pad_tuple(padding, w_np.shape[2:])
    spread = dilate_python(a_np.astype(np.float64), (1, 1, *pair(stride)))
    height, width = spread.shape[2:]
    sizes = np.add((height - 1, width - 1), w_np.shape[2:]) + pair(output_padding)
    result = np.zeros((len(a_np), w_np.shape[1], *sizes))
    for y, x in np.ndindex(w_np.shape[2:]):
        result[:, :, y : y + height, x : x + width] += np.einsum("nihw,io->nohw", spread, w_np[:, :, y, x])
    return result[:, :, top : sizes[0] - bottom, left : sizes[1] - right].astype(a_np.dtype)


def log_softmax_python(a_np: np.ndarray, axis: int = 1) -> np.ndarray:
    """The logarithm of the softmax, computed in float64."""
    shifted = a_np.astype(np.float64) - a_np.max(axis, keepdims=True)
    return (shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))).astype(a_np.dtype)


def softmax_python(a_np: np.ndarray, axis: int = 1) -> np.ndarray:
    """The softmax, computed in float64."""
    return np.exp(log_softmax_python(a_np.astype(np.float64), axis)).astype(a_np.dtype)


def batch_matmul(
    x: np.ndarray, y: np.ndarray, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> np.ndarray:
    """The product of each pair of matrices. By default `y` is transposed."""
    a, b = (z.swapaxes(1, 2) if transposed else z for z, transposed in ((x, trans_x), (y, trans_y)))
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(out_dtype or x.dtype)
