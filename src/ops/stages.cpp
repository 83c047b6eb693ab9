#include "ops/stages.h"

#include "frontend/scalars.h"
#include "ir/stmt.h"

namespace tw::ops {
namespace {

Tensor make_stage(const std::string& name, const Shape& shape, const Element& element,
                  std::optional<te::Reduction> reduction) {
  require_sizes(name, shape);
  const std::vector<te::Axis> axes = te::spatial_axes(shape);
  return {te::make_compute({.name = name}, {axes, {element(te::vars_of(axes))}, std::move(reduction)})};
}

}  // namespace

Tensor compute(const std::string& name, const Shape& shape, const Element& element) {
  return make_stage(name, shape, element, std::nullopt);
}

Tensor reduce(const std::string& name, const Shape& shape, const te::Reducer& reducer,
              const std::vector<te::Axis>& axes, const Element& term) {
  return make_stage(name, shape, term, axes.empty() ? std::nullopt : std::optional(te::Reduction{reducer, axes}));
}

Tensor sum_of(const std::string& name, const Shape& shape, DType dtype, const std::vector<te::Axis>& axes,
              const Element& term) {
  return reduce(name, shape, te::Reducer::of(Op::Add, dtype), axes,
                [&](const Indices& at) { return cast(dtype, term(at)); });
}

Tensor rounded_to(const std::string& name, DType dtype, const Tensor& x) {
  if (x.dtype() == dtype) return x;
  return compute(name, x.shape(), [&](const Indices& at) { return cast(dtype, x(at)); });
}

te::Reducer strict_extreme(Op op, DType dtype) {
  return te::Reducer::of(Combiner{.op = op, .propagate_nan = true}, dtype);
}

DType sum_type(DType dtype) { return frontend::promote(dtype, is_float(dtype) ? DType::F32 : DType::I32); }

DType sum_type(DType a, DType b, DType result) {
  return frontend::promote(frontend::promote(sum_type(a), sum_type(b)), sum_type(result));
}

}  // namespace tw::ops
