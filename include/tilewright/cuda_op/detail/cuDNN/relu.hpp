#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunRelu(const TensorBase& input, TensorBase& output) noexcept;
}  // namespace detail

/// Negative elements become 0, and NaN stays NaN.
template <class T>
class Relu : public Operator<T> {
 public:
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override { return detail::RunRelu(input, output); }
};

}  // namespace tilewright::jit
