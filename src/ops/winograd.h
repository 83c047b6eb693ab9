#pragma once

#include <vector>

#include "te/tensor.h"

// Winograd's convolution with a 3x3 kernel. A square of `side` by `side` results needs a patch that is 2 longer. Once
// the patch and the kernel are both transformed, that takes only one product for each element of the patch.

namespace tw::ops {

using te::Tensor;

/// The matrix that transforms a kernel, in row-major order: a row for each element of a patch, and a column for each
/// of the 9 taps. `side` is 2 or 4, here and below.
std::vector<double> winograd_kernel_matrix(int64_t side);

/// From NHWC images to [patch row, patch column, patch, channel]. Patches start at `-top` and `-left`, and cover
/// results of that `height` and `width`.
struct WinogradPatches {
  int64_t side = 2;
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};
Tensor winograd_input(const Tensor& x, const WinogradPatches& patches);

/// From products of that layout to NHWC images.
Tensor winograd_output(const Tensor& products, int64_t height, int64_t width);

}  // namespace tw::ops
