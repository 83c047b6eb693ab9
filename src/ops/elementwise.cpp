#include "ops/elementwise.h"

#include <map>
#include <numbers>

#include "frontend/scalars.h"
#include "ops/stages.h"

namespace tw::ops {
namespace {

using frontend::Builder;
using frontend::Value;
using Values = std::vector<Value>;

/// The tile language's spelling.
std::string scalar_name(const std::string& name) {
  static const std::map<std::string, std::string> spellings = {
      {"add", "+"},
      {"subtract", "-"},
      {"multiply", "*"},
      {"divide", "/"},
      {"floor_divide", "//"},
      {"floor_mod", "%"},
      {"power", "pow"},
      {"negative", "neg"},
      {"maximum", "max"},
      {"minimum", "min"},
      {"equal", "=="},
      {"not_equal", "!="},
      {"less", "<"},
      {"less_equal", "<="},
      {"greater", ">"},
      {"greater_equal", ">="},
      {"logical_and", "and"},
      {"logical_or", "or"},
      {"logical_not", "not"},
      {"bitwise_and", "&"},
      {"bitwise_or", "|"},
      {"bitwise_xor", "^"},
      {"bitwise_not", "~"},
      {"left_shift", "<<"},
      {"right_shift", ">>"},
      {"trunc_divide", "truncdiv"},
      {"trunc_mod", "truncmod"},
  };
  const auto found = spellings.find(name);
  return found == spellings.end() ? name : found->second;
}

/// The tensor of what `element` makes of the operands' broadcast elements.
Tensor map(const std::string& name, const std::vector<TensorOrScalar>& operands,
           const std::function<Expr(Builder&, const Values&)>& element) {
  Shape shape;
  for (const TensorOrScalar& operand : operands) {
    if (const auto* tensor = std::get_if<Tensor>(&operand)) shape = broadcast_shapes(name, shape, tensor->shape());
  }
  return compute(name, shape, [&](const Indices& at) {
    Values values;
    for (const TensorOrScalar& operand : operands) {
      const auto* tensor = std::get_if<Tensor>(&operand);
      values.push_back(tensor != nullptr ? frontend::pure_value((*tensor)(broadcast_indices(tensor->shape(), at)))
                                         : std::get<Value>(operand));
    }
    try {
      Builder builder(name, {});
      return element(builder, values);
    } catch (const CompileError& error) {
      reject(name, "{}", error.what());
    }
  });
}

/// `result`, unless an operand is NaN.
Expr keeping_nan(Expr result, const Values& operands) {
  for (const Value& operand : operands) {
    if (!is_float(operand.expr->dtype)) continue;
    result = select(make(Op::IsNan, {operand.expr}), cast(result->dtype, operand.expr), result);
  }
  return result;
}

}  // namespace

Tensor elementwise(const std::string& name, const std::vector<TensorOrScalar>& operands) {
  return map(name, operands, [&](Builder& builder, const Values& values) {
    const Expr result = frontend::apply(builder, scalar_name(name), values).expr;
    return name == "maximum" || name == "minimum" ? keeping_nan(result, values) : result;
  });
}

Tensor where(const TensorOrScalar& condition, const TensorOrScalar& a, const TensorOrScalar& b) {
  return map("where", {condition, a, b}, [](Builder& builder, const Values& values) {
    return frontend::choose(builder, values[0], values[1], values[2]).expr;
  });
}

Tensor convert(const Tensor& x, DType dtype) {
  return compute("cast", x.shape(), [&](const Indices& at) { return cast(dtype, x(at)); });
}

Tensor clip(const Tensor& x, const TensorOrScalar& low, const TensorOrScalar& high) {
  return map("clip", {x, low, high}, [&](Builder& builder, Values values) {
    // These conversions saturate. An integer bound would wrap, so it is compared in the common type.
    for (Value& value : values) {
      if (is_float(x.dtype()) || is_float(value.expr->dtype)) value = frontend::convert(builder, x.dtype(), value);
    }
    return cast(x.dtype(), keeping_nan(frontend::apply(builder, "clamp", values).expr, values));
  });
}

Tensor add_all(const std::vector<Tensor>& terms) {
  if (terms.empty()) reject("elemwise_sum", "there must be at least one tensor");
  return map("elemwise_sum", {terms.begin(), terms.end()}, [](Builder& builder, Values values) {
    DType dtype = values[0].expr->dtype;
    for (const Value& value : values) dtype = frontend::promote(dtype, value.expr->dtype);
    Value total = frontend::convert(builder, sum_type(dtype), values[0]);
    for (size_t i = 1; i < values.size(); ++i) total = frontend::apply(builder, "+", {total, values[i]});
    return dtype == DType::Bool ? total.expr : cast(dtype, total.expr);
  });
}

Tensor full(const std::vector<Expr>& shape, DType dtype, const Value& value) {
  Builder builder("full", {});
  return compute("full", shape, [&](const Indices&) { return frontend::read_as(builder, dtype, value); });
}

Tensor relu(const Tensor& x) {
  if (x.dtype() == DType::Bool) reject("relu", "'{}' must hold numbers, but is bool", x.name());
  const Expr zero = cast(x.dtype(), integer(0));
  return compute("relu", x.shape(), [&](const Indices& at) {
    return is_float(x.dtype()) ? select(lt(x(at), zero), zero, x(at)) : maximum(x(at), zero);
  });
}

Tensor gelu(const Tensor& x, bool approximate) {
  require_float("gelu", x);
  const DType wide = sum_type(x.dtype());
  const auto number = [&](double value) { return real(value, wide); };
  return compute("gelu", x.shape(), [&](const Indices& at) {
    constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
    constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Expr v = cast(wide, x(at));
    const Expr gate = approximate ? make(Op::Tanh, {number(kRootOfTwoOverPi) * (v + number(0.044715) * v * v * v)})
                                  : make(Op::Erf, {v * number(kRootOfHalf)});
    return cast(x.dtype(), number(0.5) * v * (number(1) + gate));
  });
}

Tensor bias_add(const Tensor& x, const Tensor& bias, int64_t axis) {
  const size_t d = dimension_of("bias_add", axis, x.shape().size());
  require_shape("bias_add", bias, {x.shape()[d]});
  Builder builder("bias_add", {});
  return compute("bias_add", x.shape(), [&](const Indices& at) {
    return frontend::apply(builder, "+", {frontend::pure_value(x(at)), frontend::pure_value(bias({at[d]}))}).expr;
  });
}

}  // namespace tw::ops
