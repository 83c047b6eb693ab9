#pragma once

#include <functional>

#include "ops/shapes.h"

// The computes that operators are made of.

namespace tw::ops {

/// An element, or a reduction's term, from the indices of the result.
using Element = std::function<Expr(const Indices&)>;

Tensor compute(const std::string& name, const Shape& shape, const Element& element);
Tensor reduce(const std::string& name, const Shape& shape, const te::Reducer& reducer,
              const std::vector<te::Axis>& axes, const Element& term);
/// The terms are converted to `dtype` first.
Tensor sum_of(const std::string& name, const Shape& shape, DType dtype, const std::vector<te::Axis>& axes,
              const Element& term);
/// `x` itself if it has the type.
Tensor rounded_to(const std::string& name, DType dtype, const Tensor& x);

/// `Min` or `Max`, but giving NaN if any term is NaN.
te::Reducer strict_extreme(Op op, DType dtype);
/// The type of at least 32 bits in which values of `dtype` are summed.
DType sum_type(DType dtype);
/// The type in which to sum products of `a` and `b`, for a `result`.
DType sum_type(DType a, DType b, DType result);

}  // namespace tw::ops
