#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunScal(double alpha, TensorBase& x) noexcept;
}  // namespace detail

/// Multiplies a tensor by alpha, in place.
template <class T>
class Scal {
 public:
  explicit Scal(ScalarOf<T> alpha = 1) : alpha_(alpha) {}

  void SetAlpha(ScalarOf<T> alpha) { alpha_ = alpha; }
  StatusCode Forward(Tensor<T>& x) { return detail::RunScal(alpha_, x); }

 private:
  double alpha_;
};

}  // namespace tilewright::jit
