#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunGemm(const ProductOptions& options, const TensorBase& input, const StoredTensor& weight,
                   TensorBase& output) noexcept;
}  // namespace detail

/// output = alpha * input * weight + beta * output, with shapes (M, K), (K, N) and (M, N). A transposed input is (K,
/// M), and a transposed weight (N, K). Leading dimensions are a batch: both operands have the same, or one has none.
/// The caller allocates the output, which is not read if beta is 0. int8 gives int32.
template <class T>
class Gemm : public Operator<T, ProductOf<T>> {
 public:
  explicit Gemm(bool transA = false, bool transB = false, ScalarOf<T> alpha = 1, ScalarOf<T> beta = 0)
      : options_{transA, transB, static_cast<double>(alpha), static_cast<double>(beta)} {}

  /// Copies it.
  StatusCode SetWeight(const Tensor<T>& weight) { return weight_.Set(weight); }
  StatusCode Forward(const Tensor<T>& input, Tensor<ProductOf<T>>& output) override {
    return detail::RunGemm(options_, input, weight_, output);
  }

 private:
  detail::ProductOptions options_;
  detail::StoredTensor weight_;
};

}  // namespace tilewright::jit
