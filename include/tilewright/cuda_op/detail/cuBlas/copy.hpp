#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunCopy(const TensorBase& input, TensorBase& output) noexcept;
}  // namespace detail

template <class T>
class Copy : public Operator<T> {
 public:
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override { return detail::RunCopy(input, output); }
};

}  // namespace tilewright::jit
