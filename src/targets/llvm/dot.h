#pragma once

#include <optional>

#include "ir/expr.h"
#include "targets/llvm/machine.h"
#include "targets/llvm/writer.h"

namespace tw::llvm {

/// An instruction that adds to each 32-bit sum the dot product of two groups of narrow numbers, 32 bits each.
struct DotInstruction {
  std::string_view name;
  DType element = DType::I8;
  DType sum = DType::I32;
  /// It reads its first operand as unsigned, so the caller adds 128 to each element and corrects the sums.
  bool is_biased = false;

  [[nodiscard]] int group() const { return 32 / bits(element); }
  /// `a` and `b` fill a register each, as I32 or as elements.
  [[nodiscard]] Expr apply(const Expr& sums, const Expr& a, const Expr& b) const;
};

/// The best one whose elements hold every value of `operand`.
std::optional<DotInstruction> dot_instruction(const Machine& machine, DType operand, DType sum);

bool is_dot(const Expr& call);
/// `args` are the values of the call's operands.
Value emit_dot(Writer& out, const Expr& call, const std::vector<Value>& args);

}  // namespace tw::llvm
