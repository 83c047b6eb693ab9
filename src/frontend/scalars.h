#pragma once

#include <string>
#include <vector>

#include "frontend/builder.h"

// The typing rules of scalar expressions. The IR's conversions are explicit; these functions insert them.

namespace tw::frontend {

/// int32, or int64 if it does not fit.
[[nodiscard]] Value integer_literal(int64_t number);
[[nodiscard]] Value float_literal(double number);
/// A value that reads no memory.
[[nodiscard]] Value pure_value(const Expr& expr);

/// The type in which two operands are combined.
[[nodiscard]] DType promote(DType a, DType b);

[[nodiscard]] Expr read_as(Builder& builder, DType dtype, const Value& value);
/// As int32, or as int64 if its type needs that. `what` names the operand if it is no integer.
[[nodiscard]] Expr read_index(Builder& builder, const Value& value, std::string_view what);
[[nodiscard]] std::vector<Expr> read_indices(Builder& builder, const std::vector<Value>& values, std::string_view what);
/// An integer known at compile time.
[[nodiscard]] int64_t read_constant(Builder& builder, const Value& value, std::string_view what);

/// The operator or function that users spell `name`, such as "//" or "exp2".
[[nodiscard]] Value apply(Builder& builder, const std::string& name, const std::vector<Value>& operands);
[[nodiscard]] Value convert(Builder& builder, DType dtype, const Value& value);
[[nodiscard]] Value reinterpret_bits(Builder& builder, DType dtype, const Value& value);
[[nodiscard]] Value choose(Builder& builder, const Value& condition, const Value& a, const Value& b);
/// Positive infinity.
[[nodiscard]] Value infinity(Builder& builder, DType dtype);
[[nodiscard]] Value extern_call(Builder& builder, DType dtype, const std::string& name, const std::vector<Value>& args);

}  // namespace tw::frontend
