#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace tw {

/// Inclusive bounds.
struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

/// What is known about integers at one point of a program. Cheap to copy, which is how a scope is entered.
/// Every answer holds under wrapping arithmetic, but only where that point is reached: inside a loop its count is known
/// to be positive, and inside a kernel so is its grid.
class Facts {
 public:
  Facts();
  /// Knows the ranges of symbols, block indices and the thread index, and the function's assumptions.
  Facts(const Function& function, const Kernel& kernel);

  void bind(const Var& var, const Expr& value);
  /// `begin <= var < end`.
  void bind_range(const Var& var, const Expr& begin, const Expr& end);
  void assume(const Expr& condition);

  [[nodiscard]] Interval range(const Expr& expr) const;
  /// The largest known divisor; 0 if the value is always 0.
  [[nodiscard]] int64_t multiple(const Expr& expr) const;
  [[nodiscard]] bool divides(int64_t divisor, const Expr& expr) const { return multiple(expr) % divisor == 0; }
  /// An expression of equal value in normal form. A place stays a place.
  [[nodiscard]] Expr simplify(const Expr& expr) const;
  [[nodiscard]] bool proves(const Expr& condition) const { return is_true(simplify(condition)); }

  /// Learns what `stmt` defines for the statements after it.
  void step_over(const Stmt& stmt);
  /// The facts at the start of `block`, which is one of the blocks that `stmt` holds, by address.
  [[nodiscard]] Facts inside(const Stmt& stmt, const Block& block) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Every statement at any depth, outer ones first, with the facts that hold before it.
void visit_with_facts(const Block& block, const Facts& facts,
                      const std::function<void(const Stmt&, const Facts&)>& visitor);

/// Replaces each statement, outer ones first, by what `rewriter` returns. Where it returns nothing, the statement stays
/// and its blocks are rewritten.
Block rewrite_with_facts(const Block& block, const Facts& facts,
                         const std::function<std::optional<Block>(const Stmt&, const Facts&)>& rewriter);

}  // namespace tw
