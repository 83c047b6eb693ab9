#include "analysis/linear.h"

#include "analysis/simplifier.h"
#include "ir/walk.h"

namespace tw {

std::optional<Affine> affine_in(const Expr& expr, const Var& var) {
  if (!uses(expr, var)) return Affine{expr, 0};
  if (!is_scalar_integer(expr)) return std::nullopt;
  Simplifier simplifier{Knowledge()};
  Sum sum = simplifier.bounds().linear(simplifier.simplify(expr));
  const Wide coefficient = sum.coefficient_of(var);
  sum.add(var, -coefficient);
  for (const Term& term : sum.terms) {
    if (uses(term.atom, var)) return std::nullopt;
  }
  return Affine{sum.to_expr(expr->dtype), static_cast<int64_t>(coefficient)};
}

}  // namespace tw
