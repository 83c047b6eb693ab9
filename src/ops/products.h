#pragma once

#include <optional>

#include "te/tensor.h"

namespace tw::ops {

using te::Tensor;

struct Product {
  /// These swap an operand's last two dimensions.
  bool transpose_a = false;
  bool transpose_b = false;
  /// Of the result; by default the operands' common type. Sums take at least 32 bits, and are rounded once.
  std::optional<DType> dtype;
  /// The result is `alpha * a @ b + beta * addend`. The factors may be variables, and null means 1.
  Expr alpha;
  Expr beta;
  /// Broadcasts to the result. If `beta` is 0, not even a NaN in it has an effect.
  std::optional<Tensor> addend;
};

/// NumPy's `a @ b`: leading dimensions broadcast, and either operand may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b, const Product& product = {});
/// `x @ transpose(weight) + bias`, where `weight` is (units, inputs).
Tensor dense(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
             std::optional<DType> dtype = {});
/// `matmul` of operands that both have three dimensions.
Tensor batch_matmul(const Tensor& a, const Tensor& b, const Product& product);

}  // namespace tw::ops
