#pragma once

#include "ir/expr.h"
#include "targets/llvm/machine.h"
#include "targets/llvm/writer.h"

namespace tw::llvm {

/// Writes the instructions for pure operations, with the meaning that `evaluate` gives them.
class Operations {
 public:
  Operations(Writer& out, const Machine& machine) : out_(out), machine_(machine) {}

  /// For operations from `Op::Select` on, whose operands (a select's condition aside) have type `dtype`.
  Value apply(Op op, DType dtype, const std::vector<Value>& args);
  Value cast(DType to, DType from, const Value& value);
  /// For the operations from `Op::Cast` on, given the values of the expression's operands.
  Value apply(const Expr& expr, const std::vector<Value>& args);
  /// Calls a function of the C mathematics library for each lane.
  Value call_library(const std::string& function, const std::vector<Value>& args);
  /// For a library whose symbols are not the functions' names.
  void set_math_symbols(std::function<std::string(const std::string&)> symbol_of) { symbol_of_ = std::move(symbol_of); }

 private:
  Value on_floats(Op op, DType dtype, const std::vector<Value>& args);
  Value on_integers(Op op, DType dtype, const std::vector<Value>& args);
  Value on_nibbles(Op op, DType dtype, const std::vector<Value>& args);
  Value remainder(const Value& a, const Value& b);
  Value extreme(Op op, DType dtype, const Value& a, const Value& b);
  std::vector<Value> cast_all(DType to, DType from, std::vector<Value> values);
  Value divide(Op op, DType dtype, const Value& a, const Value& b);
  Value shift(Op op, DType dtype, const Value& a, const Value& count);
  Value float_to_integer(DType to, DType from, const Value& value);
  Value widen_float(DType from, const Value& value);
  Value narrow_float(DType to, DType from, const Value& value);
  Value intrinsic(std::string_view name, const std::vector<Value>& args);
  /// The value of `formula`, a pure expression of one operand.
  Value expand(const std::function<Expr(const Expr&)>& formula, DType dtype, const Value& operand);

  Writer& out_;
  const Machine& machine_;
  std::function<std::string(const std::string&)> symbol_of_ = std::identity();
};

}  // namespace tw::llvm
