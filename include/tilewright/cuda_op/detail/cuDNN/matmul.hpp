#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunMatMul(const ProductOptions& options, const TensorBase& a, const TensorBase& b, TensorBase& c,
                     int batch_dim) noexcept;
}  // namespace detail

/// C = A * B, with the shapes of `Gemm`. `batch_dim` is -1 for two matrices, and 0 to allow leading batch dimensions.
template <class T>
class MatMul {
 public:
  explicit MatMul(bool transA = false, bool transB = false) : options_{transA, transB} {}

  StatusCode Forward(const Tensor<T>& a, const Tensor<T>& b, Tensor<ProductOf<T>>& c, int batch_dim = -1) {
    return detail::RunMatMul(options_, a, b, c, batch_dim);
  }

 private:
  detail::ProductOptions options_;
};

}  // namespace tilewright::jit
