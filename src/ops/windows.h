#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "te/tensor.h"

// Operators that slide a window over images.

namespace tw::ops {

using te::Tensor;

/// The largest size, stride, padding or dilation of a window.
constexpr int64_t kMaxWindowMeasure = 1 << 24;

/// A list has one value for both directions, or the vertical and then the horizontal one.
struct Window {
  std::vector<int64_t> strides = {1};
  /// May also be top, left, bottom and right.
  std::vector<int64_t> padding = {0};
  std::vector<int64_t> dilation = {1};
  /// Of the images and the result: any order of these letters.
  std::string layout = "NCHW";
};

struct Convolution {
  Window window;
  int64_t groups = 1;
  /// Any order of these letters.
  std::string kernel_layout = "OIHW";
  /// Of the result; by default the operands' common type. Sums take at least 32 bits, and are rounded once.
  std::optional<DType> dtype;
};

/// Cross-correlation: the kernel is not flipped. `bias` has a value for each output channel.
Tensor conv2d(const Tensor& x, const Tensor& kernel, const std::optional<Tensor>& bias, const Convolution& convolution);

/// The gradient of `conv2d` with respect to its images, whose height and width `output_padding` adds to. The kernel's
/// I is all the input channels, and its O the output channels of one group. Its height and width must be constants.
Tensor conv2d_transpose(const Tensor& x, const Tensor& kernel, const std::optional<Tensor>& bias,
                        const Convolution& convolution, const std::vector<int64_t>& output_padding);

/// Windows whose measures may all come with the call. Each pair is vertical, then horizontal.
struct VariableWindow {
  std::array<Expr, 2> size;
  std::array<Expr, 2> strides;
  /// At the top and the left.
  std::array<Expr, 2> padding;
  std::array<Expr, 2> counts;
};

/// The windows of NCHW images, as (N, C, row in window, column in window, window's row, window's column), with zeros
/// outside the image. A convolution is a matrix product with this, and a pool reduces it.
Tensor unfold(const Tensor& x, const VariableWindow& window);

struct Pool {
  std::vector<int64_t> size = {1};
  Window window;
  /// Keeps a last window that overhangs the padding, unless it starts past the image.
  bool ceil_mode = false;
  /// An average counts padding as zeros.
  bool count_padding = false;
};

/// NaN if any element of the window is.
Tensor max_pool2d(const Tensor& x, const Pool& pool);
/// Takes floats.
Tensor avg_pool2d(const Tensor& x, const Pool& pool);
/// Of `count` windows over `n` elements, number i goes from floor(i n / count) up to ceil((i + 1) n / count).
Tensor adaptive_max_pool2d(const Tensor& x, const std::vector<int64_t>& counts, const std::string& layout);
Tensor adaptive_avg_pool2d(const Tensor& x, const std::vector<int64_t>& counts, const std::string& layout);
/// The height and width stay, with size 1.
Tensor global_max_pool2d(const Tensor& x, const std::string& layout = "NCHW");
Tensor global_avg_pool2d(const Tensor& x, const std::string& layout = "NCHW");

}  // namespace tw::ops
