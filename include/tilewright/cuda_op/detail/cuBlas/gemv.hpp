#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunGemv(const ProductOptions& options, const TensorBase& input, const StoredTensor& weight,
                   TensorBase& output) noexcept;
}  // namespace detail

/// output = alpha * input * weight + beta * output, with shapes (M, K), (K) and (M). A transposed input is (K, M).
/// The caller allocates the output, which is not read if beta is 0.
template <class T>
class Gemv : public Operator<T> {
 public:
  explicit Gemv(bool transA = false, ScalarOf<T> alpha = 1, ScalarOf<T> beta = 0)
      : options_{transA, false, static_cast<double>(alpha), static_cast<double>(beta)} {}

  /// Copies it.
  StatusCode SetWeight(const Tensor<T>& weight) { return weight_.Set(weight); }
  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override {
    return detail::RunGemv(options_, input, weight_, output);
  }

 private:
  detail::ProductOptions options_;
  detail::StoredTensor weight_;
};

}  // namespace tilewright::jit
