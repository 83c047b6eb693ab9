#pragma once

#include "cuda_op/abstract/window.hpp"

namespace tilewright::jit {

/// The largest of each plane. NCHW images give (N, C, 1), and (H, W) gives (1, 1, 1).
template <class T>
class GlobalMaxPool2D : public Operator<T> {
 public:
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override {
    return detail::RunGlobalPool(detail::Pooling::Max, input, output);
  }
};

}  // namespace tilewright::jit
