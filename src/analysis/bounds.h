#pragma once

#include <optional>
#include <unordered_map>

#include "analysis/knowledge.h"

namespace tw {

/// `high + low`, where `high` is a multiple of `granule` and `0 <= low < granule`.
struct Split {
  Sum high;
  Sum low;
  Wide granule = 1;
};

/// Ranges, divisors and linear proofs for integer expressions that are in normal form.
class Bounds {
 public:
  explicit Bounds(Knowledge knowledge) : knowledge_(std::move(knowledge)) {}
  [[nodiscard]] const Knowledge& knowledge() const { return knowledge_; }

  /// For a vector, of all its lanes.
  Values values(const Expr& expr);
  Values values(const Sum& sum);
  /// The largest known divisor of the term.
  Wide multiple(const Term& term);
  bool fits(const Sum& sum, DType dtype) { return values(sum).fit(dtype); }

  /// Adds `factor * expr` to the sum, in the wrapping arithmetic of the expression's type.
  void gather(const Expr& expr, Wide factor, Sum& sum);
  /// A sum that equals `expr` once it is wrapped.
  Sum linear(const Expr& expr);
  /// A sum that equals `expr` with no wrapping. The part of it that may wrap becomes a single atom.
  Sum exact(const Expr& expr);
  /// The split with the largest granule above 1 that divides `period`; a period of 0 allows any.
  std::optional<Split> split(const Sum& sum, Wide period);

  bool proves_negative(const Sum& sum);
  bool proves_at_most(const Expr& a, const Expr& b) { return proves_negative(exact(a).minus(exact(b)).plus(-1)); }

 private:
  struct Search;

  Values derive(const Expr& expr);
  Values derive_binary(const Expr& expr);
  /// Treats the atoms as independent.
  Values interval(const Sum& sum);
  Wide upper_bound(const Sum& sum, Search& search, int depth, int guesses);
  /// Sums that hold the atom and are never negative.
  const std::vector<Sum>& relations(const Expr& atom);

  Knowledge knowledge_;
  std::unordered_map<Expr, Values, ExprHash> values_;
  std::unordered_map<Expr, std::vector<Sum>, ExprHash> relations_;
};

}  // namespace tw
