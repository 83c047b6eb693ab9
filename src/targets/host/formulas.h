#pragma once

#include <unordered_map>

#include "ir/function.h"
#include "runtime/formula.h"

namespace tw::host {

/// Turns sizes, written over a function's symbols and scalar parameters, into formulas over a call's slots.
class FormulaWriter {
 public:
  /// Nodes in one size, counting repeats.
  static constexpr uint32_t kMaxNodes = 1024;

  explicit FormulaWriter(const Function& function);

  /// Refuses, at `span`, a size that the host cannot work out.
  [[nodiscard]] std::vector<runtime::Formula> write(const std::vector<Expr>& sizes, const Span& span) const;

 private:
  [[nodiscard]] runtime::Formula translate(const Expr& expr, const Span& span) const;

  std::unordered_map<Var, int64_t, ExprHash> slots_;
};

}  // namespace tw::host
