#pragma once

#include <unordered_map>

#include "analysis/bounds.h"

// The inside of `Facts`. Passes use that class instead.

namespace tw {

/// Rewrites expressions under fixed knowledge until no rule applies, and remembers its answers.
class Simplifier {
 public:
  explicit Simplifier(Knowledge knowledge) : bounds_(std::move(knowledge)) {}

  Expr simplify(const Expr& expr);
  Bounds& bounds() { return bounds_; }

 private:
  Expr step(const Expr& expr);
  Expr simplify_operands(const Expr& expr);
  Expr simplify_sum(const Expr& expr);
  Expr simplify_under(const Expr& condition, const Expr& expr);
  void collect(const Expr& expr, Wide factor, Sum& sum);
  bool join_digits(Sum& sum);
  Expr known_value(const Expr& expr);
  bool calls_extern(const Expr& expr);

  Bounds bounds_;
  std::unordered_map<Expr, Expr, ExprHash> simplified_;
  std::unordered_map<Expr, bool, ExprHash> calls_extern_;
  /// Rules that are being applied to the results of other rules.
  int rewrites_ = 0;
  /// Selects whose conditions are being assumed.
  int selects_ = 0;
};

// Rules. Each takes a scalar whose operands are in normal form, and gives an equal expression that is nearer to normal
// form, or null.

Expr simplify_quotient(Bounds& bounds, const Expr& expr);
Expr simplify_remainder(Bounds& bounds, const Expr& expr);
Expr simplify_product(Bounds& bounds, const Expr& expr);
Expr simplify_bitwise(Bounds& bounds, const Expr& expr);
Expr simplify_shift(const Expr& expr);
Expr simplify_ordering(Bounds& bounds, const Expr& expr);
Expr simplify_equality(Bounds& bounds, const Expr& expr);
Expr simplify_extremum(Bounds& bounds, const Expr& expr);
Expr simplify_logic(const Expr& expr);
Expr simplify_select(const Expr& expr);

/// For `a < b` or `a <= b` on integers: a sum that is negative exactly where it holds.
Sum ordering_gap(Bounds& bounds, const Expr& ordering);

// Learning. Each gives the simplifier's knowledge with one more fact.

Knowledge with_condition(Simplifier& simplifier, const Expr& condition);
Knowledge with_value(Simplifier& simplifier, const Var& var, const Expr& value);
Knowledge with_range(Simplifier& simplifier, const Var& var, const Expr& begin, const Expr& end);

}  // namespace tw
