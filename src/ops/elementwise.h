#pragma once

#include <string>
#include <variant>
#include <vector>

#include "frontend/builder.h"
#include "te/tensor.h"

// The operators of this folder only describe their results, so calling one on placeholders is how to infer a type.
// Each refuses bad shapes and attributes with a `CompileError` that starts with its name. A negative axis counts from
// the end. Sizes that must agree must do so for all values of their variables.

namespace tw::ops {

using te::Tensor;
using TensorOrScalar = std::variant<Tensor, frontend::Value>;

/// A scalar operation over operands that broadcast as in NumPy, typed as `frontend::apply` types it. `name` is NumPy's
/// word for an operator, such as "add" or "less", or a function of the tile language, such as "exp". "maximum" and
/// "minimum" give NaN if an operand is NaN.
Tensor elementwise(const std::string& name, const std::vector<TensorOrScalar>& operands);
Tensor where(const TensorOrScalar& condition, const TensorOrScalar& a, const TensorOrScalar& b);
Tensor convert(const Tensor& x, DType dtype);
/// The bounds take the type of `x`. NaN stays NaN.
Tensor clip(const Tensor& x, const TensorOrScalar& low, const TensorOrScalar& high);
/// The sum of one or more tensors.
Tensor add_all(const std::vector<Tensor>& terms);
Tensor full(const std::vector<Expr>& shape, DType dtype, const frontend::Value& value);

/// NaN stays NaN.
Tensor relu(const Tensor& x);
/// By `erf`, or by the usual approximation with `tanh`.
Tensor gelu(const Tensor& x, bool approximate = false);
/// `bias` has one value for each index along `axis`.
Tensor bias_add(const Tensor& x, const Tensor& bias, int64_t axis = 1);

}  // namespace tw::ops
