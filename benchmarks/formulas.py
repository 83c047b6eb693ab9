"""Products and convolutions as tensor expressions with no schedule, for the GPU's and the CPU's benchmarks."""

import functools

import tilewright as tw
from tilewright import te


@functools.cache
def dense_layer(M: int, N: int, K: int, dtype: str, target: str) -> tw.JITKernel:
    """`relu(x @ w.T + bias)`, rounded once."""
    x, w, bias = (te.placeholder(shape, dtype) for shape in [(M, K), (N, K), (N,)])
    k = te.reduce_axis((0, K))
    sums = te.compute((M, N), lambda i, j: te.sum(x[i, k].astype("float32") * w[j, k].astype("float32"), axis=k))
    biased = te.compute((M, N), lambda i, j: sums[i, j] + bias[j].astype("float32"))
    y = te.compute((M, N), lambda i, j: te.if_then_else(biased[i, j] < 0, 0.0, biased[i, j]).astype(dtype))
    return tw.compile(te.create_prim_func([x, w, bias, y]), out_idx=[3], target=target)


@functools.cache
def convolution(
    batch: int, side: int, channels: int, filters: int, size: int, stride: int, dtype: str, target: str
) -> tw.JITKernel:
    """Of square NHWC images and HWIO weights, padded by half a filter."""
    pad = size // 2
    padded_side = side + 2 * pad
    out_side = (padded_side - size) // stride + 1
    image = te.placeholder((batch, side, side, channels), dtype)
    weights = te.placeholder((size, size, channels, filters), dtype)
    padded = te.compute(
        (batch, padded_side, padded_side, channels),
        lambda n, h, w, c: te.if_then_else(
            (h >= pad) & (h < side + pad) & (w >= pad) & (w < side + pad), image[n, h - pad, w - pad, c], 0
        ),
    )
    r, s, c = (te.reduce_axis((0, extent)) for extent in (size, size, channels))
    result = te.compute(
        (batch, out_side, out_side, filters),
        lambda n, h, w, f: te.sum(padded[n, h * stride + r, w * stride + s, c] * weights[r, s, c, f], axis=[r, s, c]),
    )
    return tw.compile(te.create_prim_func([image, weights, result]), out_idx=[2], target=target)
