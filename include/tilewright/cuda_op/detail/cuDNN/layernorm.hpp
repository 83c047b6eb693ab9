#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunLayerNorm(const TensorBase& input, TensorBase& output, const TensorBase& gamma, const TensorBase& beta,
                        int normalized_dim, double eps) noexcept;
}  // namespace detail

/// Normalises over `normalized_dim` and all the dimensions after it. `gamma` and `beta` have those sizes, or are flat.
template <class T>
class LayerNorm {
 public:
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output, const Tensor<T>& gamma, const Tensor<T>& beta,
                     int normalized_dim = -1, double eps = 1e-5) {
    return detail::RunLayerNorm(input, output, gamma, beta, normalized_dim, eps);
  }
};

}  // namespace tilewright::jit
