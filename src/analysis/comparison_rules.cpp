// Rules for comparisons, minima and maxima, logic and selects.

#include <algorithm>

#include "analysis/simplifier.h"

namespace tw {
namespace {

/// `left - right`, with no negative coefficient on either side.
struct Sides {
  Sum left;
  Sum right;
};

Sides sides_of(const Sum& gap) {
  Sides sides;
  for (const auto& [atom, coefficient] : gap.terms) {
    (coefficient > 0 ? sides.left : sides.right).terms.push_back({atom, wide::abs(coefficient)});
  }
  if (sides.left.terms.empty() || (!sides.right.terms.empty() && gap.constant > 0)) {
    sides.left.constant = gap.constant;
  } else {
    sides.right.constant = -gap.constant;
  }
  return sides;
}

/// Null if a side might wrap.
Expr compare(Bounds& bounds, Op op, const Sides& sides, DType dtype) {
  if (!bounds.fits(sides.left, dtype) || !bounds.fits(sides.right, dtype)) return {};
  return make(op, {sides.left.to_expr(dtype), sides.right.to_expr(dtype)});
}

/// `x < min(a, b)` is `x < b` where `x < a` is known, and likewise for a maximum on the left.
Expr drop_decided_case(Bounds& bounds, const Expr& ordering) {
  for (size_t side = 0; side < 2; ++side) {
    const Expr& extremum = ordering->args[side];
    if (extremum->op != (side == 0 ? Op::Max : Op::Min)) continue;
    for (size_t decided = 0; decided < 2; ++decided) {
      std::vector<Expr> args = ordering->args;
      args[side] = extremum->args[decided];
      const Sum gap = bounds.exact(args[0]).minus(bounds.exact(args[1]));
      if (!bounds.proves_negative(gap.plus(ordering->op == Op::Le ? -1 : 0))) continue;
      args[side] = extremum->args[1 - decided];
      return make(ordering->op, std::move(args));
    }
  }
  return {};
}

void gather_chain(Op op, const Expr& expr, std::vector<Expr>& operands) {
  if (expr->op == op) {
    for (const Expr& arg : expr->args) gather_chain(op, arg, operands);
  } else if (std::ranges::find(operands, expr) == operands.end()) {
    operands.push_back(expr);
  }
}

Expr simplify_negation(const Expr& operand) {
  const std::vector<Expr>& args = operand->args;
  const bool ordered = args.size() == 2 && is_integer(args[0]->dtype);
  if (operand->op == Op::Not) return args[0];
  if (operand->op == Op::Eq) return make(Op::Ne, args);
  if (operand->op == Op::Ne) return make(Op::Eq, args);
  if (operand->op == Op::Lt && ordered) return make(Op::Le, {args[1], args[0]});
  if (operand->op == Op::Le && ordered) return make(Op::Lt, {args[1], args[0]});
  return {};
}

}  // namespace

Sum ordering_gap(Bounds& bounds, const Expr& ordering) {
  return bounds.exact(ordering->args[0]).minus(bounds.exact(ordering->args[1])).plus(ordering->op == Op::Le ? -1 : 0);
}

Expr simplify_ordering(Bounds& bounds, const Expr& expr) {
  Sum gap = ordering_gap(bounds, expr);
  if (bounds.proves_negative(gap)) return boolean(true);
  if (bounds.proves_negative(gap.negated().plus(-1))) return boolean(false);
  if (Expr result = drop_decided_case(bounds, expr)) return result;
  // high + low is negative exactly where high is.
  if (const std::optional<Split> parts = bounds.split(gap, 0)) gap = parts->high;
  if (const Wide factor = gap.common_factor(); factor > 1) gap = gap.divided(factor);

  const DType dtype = expr->args[0]->dtype;
  const Sides sides = sides_of(gap);
  const bool reads_better_inclusive = sides.left.terms.empty() || (!sides.right.terms.empty() && gap.constant == -1);
  return reads_better_inclusive ? compare(bounds, Op::Le, sides_of(gap.plus(1)), dtype)
                                : compare(bounds, Op::Lt, sides, dtype);
}

Expr simplify_equality(Bounds& bounds, const Expr& expr) {
  const bool equal = expr->op == Op::Eq;
  const Sum wrapped = bounds.linear(expr->args[0]).minus(bounds.linear(expr->args[1]));
  if (wrapped.terms.empty()) return boolean((wrapped.constant == 0) == equal);

  Sum gap = bounds.exact(expr->args[0]).minus(bounds.exact(expr->args[1]));
  const Wide step = bounds.values(Sum{gap.terms, 0}).multiple;
  if (step == 0) return boolean((gap.constant == 0) == equal);
  if (gap.constant % step != 0) return boolean(!equal);
  if (bounds.proves_negative(gap) || bounds.proves_negative(gap.negated())) return boolean(!equal);
  if (bounds.proves_negative(gap.plus(-1)) && bounds.proves_negative(gap.negated().plus(-1))) return boolean(equal);

  gap = gap.divided(gap.common_factor());
  if (std::ranges::min(gap.terms, precedes, &Term::atom).coefficient < 0) gap = gap.negated();
  return compare(bounds, expr->op, sides_of(gap), expr->args[0]->dtype);
}

Expr simplify_extremum(Bounds& bounds, const Expr& expr) {
  const Op op = expr->op;
  const Expr& a = expr->args[0];
  const Expr& b = expr->args[1];
  const auto wins = [&](const Expr& x, const Expr& y) {
    return op == Op::Min ? bounds.proves_at_most(x, y) : bounds.proves_at_most(y, x);
  };
  if (is_constant(a) != is_constant(b) ? is_constant(a) : precedes(b, a)) return make(op, {b, a});
  if (wins(a, b)) return a;
  if (wins(b, a)) return b;
  // min(min(x, y), z) is min(x, z) where z <= y.
  for (const auto& [outer, other] : {std::pair(a, b), std::pair(b, a)}) {
    if (outer->op != op) continue;
    if (wins(other, outer->args[1])) return make(op, {outer->args[0], other});
    if (wins(other, outer->args[0])) return make(op, {outer->args[1], other});
  }
  return {};
}

Expr simplify_logic(const Expr& expr) {
  if (expr->op == Op::Not) return simplify_negation(expr->args[0]);
  // The order stays, since an earlier operand may guard a later one's loads.
  std::vector<Expr> operands;
  gather_chain(expr->op, expr, operands);
  const bool neutral = expr->op == Op::And;
  Expr result;
  for (const Expr& operand : operands) {
    if (is_int(operand, neutral ? 1 : 0)) continue;
    const bool has_opposite = operand->op == Op::Not && std::ranges::find(operands, operand->args[0]) != operands.end();
    if (is_constant(operand) || has_opposite) return boolean(!neutral);
    result = result ? make(expr->op, {result, operand}) : operand;
  }
  return result ? result : boolean(neutral);
}

Expr simplify_select(const Expr& expr) {
  const Expr& condition = expr->args[0];
  const Expr& a = expr->args[1];
  const Expr& b = expr->args[2];
  if (is_true(condition) || a == b) return a;
  if (is_false(condition)) return b;
  if (condition->op == Op::Not) return select(condition->args[0], b, a);
  if (expr->dtype != DType::Bool || expr->lanes != 1) return {};
  if (is_false(b)) return both(condition, a);
  if (is_true(a)) return either(condition, b);
  return {};
}

}  // namespace tw
