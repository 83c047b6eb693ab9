#pragma once

#include "cuda_op/abstract/window.hpp"

namespace tilewright::jit {

/// The largest of each window of (H, W) or NCHW images. There is no padding, and a window that does not fit is left
/// out.
template <class T>
class MaxPool2D : public Operator<T> {
 public:
  MaxPool2D(int pool_h, int pool_w, int stride_h = 1, int stride_w = 1)
      : window_{{pool_h, pool_w}, {stride_h, stride_w}} {}

  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override {
    return detail::RunPool(detail::Pooling::Max, window_, input, output);
  }

 private:
  detail::Window window_;
};

}  // namespace tilewright::jit
