#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunDot(const TensorBase& x, const TensorBase& y, void* result) noexcept;
}  // namespace detail

/// The sum of the products of two tensors' elements. It waits for the result, which is in the host's memory.
template <class T>
class Dot {
 public:
  StatusCode Forward(const Tensor<T>& x, const Tensor<T>& y, T& result) { return detail::RunDot(x, y, &result); }
};

}  // namespace tilewright::jit
