#pragma once

#include "cuda_op/abstract/window.hpp"

namespace tilewright::jit {
namespace detail {

struct Convolution {
  int in_channels = 0;
  int out_channels = 0;
  Window window;
  StoredTensor weight{};
  /// Zeros from the first `SetWeight` on, unless one is given.
  StoredTensor bias{};
  bool is_bias_given = false;

  StatusCode SetWeight(const TensorBase& source) noexcept;
  StatusCode Run(const TensorBase& input, TensorBase& output) const noexcept;
};

}  // namespace detail

/// Cross-correlation of NCHW images with an OIHW weight, plus a bias for each output channel if one is set.
template <class T>
class Convolution2D : public Operator<T> {
 public:
  Convolution2D(int in_channels, int out_channels, int kernel_h, int kernel_w, int stride_h = 1, int stride_w = 1,
                int pad_h = 0, int pad_w = 0)
      : state_{in_channels, out_channels, {{kernel_h, kernel_w}, {stride_h, stride_w}, {pad_h, pad_w}}} {}

  /// These copy their argument.
  StatusCode SetWeight(const Tensor<T>& weight) { return state_.SetWeight(weight); }
  StatusCode SetBias(const Tensor<T>& bias) {
    state_.is_bias_given = true;
    return state_.bias.Set(bias);
  }
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override { return state_.Run(input, output); }

 private:
  detail::Convolution state_;
};

}  // namespace tilewright::jit
