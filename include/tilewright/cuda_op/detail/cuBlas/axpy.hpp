#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunAxpy(double alpha, const TensorBase& x, TensorBase& y) noexcept;
}  // namespace detail

/// Adds alpha * x to y, which has the same shape.
template <class T>
class Axpy : public Operator<T> {
 public:
  explicit Axpy(ScalarOf<T> alpha = 1) : alpha_(alpha) {}

  void SetAlpha(ScalarOf<T> alpha) { alpha_ = alpha; }
  StatusCode Forward(const Tensor<T>& x, Tensor<T>& y) override { return detail::RunAxpy(alpha_, x, y); }

 private:
  double alpha_;
};

}  // namespace tilewright::jit
