#pragma once

#include "cuda_op/detail/cuDNN/matmul.hpp"

namespace tilewright::jit {

/// `MatMul`, with batches by default.
template <class T>
class BatchMatMul {
 public:
  explicit BatchMatMul(bool transA = false, bool transB = false) : product_(transA, transB) {}

  StatusCode Forward(const Tensor<T>& a, const Tensor<T>& b, Tensor<ProductOf<T>>& c, int batch_dim = 0) {
    return product_.Forward(a, b, c, batch_dim);
  }

 private:
  MatMul<T> product_;
};

}  // namespace tilewright::jit
