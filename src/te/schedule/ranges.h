#pragma once

#include "te/schedule/axes.h"

namespace tw::te {

/// Inclusive bounds.
struct Reach {
  Expr low;
  Expr high;
};

/// Interval arithmetic on expressions, over indices that each run from 0.
class Ranges {
 public:
  explicit Ranges(Facts sizes = {}) : sizes_(std::move(sizes)) {}

  void add(const Var& index, const Expr& extent) { extents_[index] = extent; }
  [[nodiscard]] bool has_index(const Expr& expr) const;
  /// Knows nothing of indices.
  [[nodiscard]] const Facts& sizes() const { return sizes_; }
  /// Also knows the ranges of the indices in `exprs`.
  [[nodiscard]] Facts facts_for(const std::vector<Expr>& exprs) const;
  /// Bounds that read no memory and hold no index but the `fixed` ones; nothing if none are found.
  [[nodiscard]] std::optional<Reach> reach(const Expr& expr, const VarSet& fixed, const Facts& facts) const;

 private:
  [[nodiscard]] std::optional<Reach> reach_by_operands(const Expr& expr, const VarSet& fixed, const Facts& facts) const;

  Facts sizes_;
  Substitution extents_;
};

}  // namespace tw::te
