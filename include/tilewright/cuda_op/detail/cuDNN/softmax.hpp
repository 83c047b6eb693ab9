#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunSoftmax(const TensorBase& input, TensorBase& output, int dim) noexcept;
}  // namespace detail

/// Along one dimension. A negative one counts from the end.
template <class T>
class Softmax : public Operator<T> {
 public:
  explicit Softmax(int dim = -1) : dim_(dim) {}

  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override { return Forward(input, output, dim_); }
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output, int dim) {
    return detail::RunSoftmax(input, output, dim);
  }

 private:
  int dim_;
};

}  // namespace tilewright::jit
