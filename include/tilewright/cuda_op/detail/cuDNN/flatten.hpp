#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunFlatten(const TensorBase& input, TensorBase& output, int batch_dim) noexcept;
}  // namespace detail

/// A copy in which all the dimensions after `batch_dim` are one.
template <class T>
class Flatten : public Operator<T> {
 public:
  explicit Flatten(int batch_dim = 0) : batch_dim_(batch_dim) {}

  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override { return Forward(input, output, batch_dim_); }
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output, int batch_dim) {
    return detail::RunFlatten(input, output, batch_dim);
  }

 private:
  int batch_dim_;
};

}  // namespace tilewright::jit
