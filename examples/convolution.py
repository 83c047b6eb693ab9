"""A two-dimensional convolution as a GEMM, whose tiles of patches are gathered from the image as they are needed."""

import numpy as np
from harness import call, check, choose_target, normal
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
import tilewright.language as T


@tw.jit
def convolution(Image, Filters, stride=1, pad=1, dilation=1, block_m=128, block_n=128, block_k=64):
    N, H, W, C, size, F = T.const("N, H, W, C, size, F")
    Image: T.Tensor((N, H, W, C), T.float16)
    Filters: T.Tensor((size, size, C, F), T.float16)
    out_h, out_w = ((extent + 2 * pad - dilation * (size - 1) - 1) // stride + 1 for extent in (H, W))
    Out = T.empty((N, out_h, out_w, F), T.float16)
    Weights = T.reshape(Filters, (size * size * C, F))
    Pixels = T.reshape(Out, (N * out_h * out_w, F))

    with T.Kernel(T.ceildiv(F, block_n), T.ceildiv(N * out_h * out_w, block_m), threads=256) as (bx, by):
        patches = T.alloc_shared((block_m, block_k), T.float16)
        weights = T.alloc_shared((block_k, block_n), T.float16)
        out = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(out)
        for k in T.Pipelined(T.ceildiv(size * size * C, block_k), num_stages=3):
            T.im2col(Image, patches, by, k, size, stride, dilation, pad)
            T.copy(Weights[k * block_k, bx * block_n], weights)
            T.gemm(patches, weights, out)
        T.copy(out, Pixels[by * block_m, bx * block_n])
    return Out


if __name__ == "__main__":
    choose_target(__doc__)
    image, filters = normal(2, 13, 11, 64), normal(3, 3, 64, 96)
    windows = sliding_window_view(np.pad(image.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    exact = np.tensordot(windows, filters.astype(np.float64), ([4, 5, 3], [0, 1, 2]))
    check("convolution", call(convolution, image, filters), exact, 2**-11)
