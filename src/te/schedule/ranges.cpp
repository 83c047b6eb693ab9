#include "te/schedule/ranges.h"

namespace tw::te {
namespace {

/// Narrower integers may wrap.
bool is_index_type(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }

std::optional<Reach> reach_of_pair(Op op, const Reach& a, const Reach& b, const Facts& facts) {
  const auto is_natural = [&](const Reach& x) { return facts.proves(le(0, x.low)); };
  switch (op) {
    case Op::Add:
    case Op::Min:
    case Op::Max:
      return Reach{binary(op, a.low, b.low), binary(op, a.high, b.high)};
    case Op::Sub:
      return Reach{a.low - b.high, a.high - b.low};
    case Op::Select:
      return Reach{minimum(a.low, b.low), maximum(a.high, b.high)};
    case Op::Mul:
      if (is_natural(b) && (b.low == b.high || is_natural(a))) return Reach{a.low * b.low, a.high * b.high};
      if (a.low == a.high && is_natural(a)) return Reach{a.low * b.low, a.low * b.high};
      if (b.low == b.high && facts.proves(le(b.low, 0))) return Reach{a.high * b.low, a.low * b.low};
      if (a.low == a.high && facts.proves(le(a.low, 0))) return Reach{a.low * b.high, a.low * b.low};
      return std::nullopt;
    case Op::FloorDiv:
    case Op::TruncDiv:
      if (b.low != b.high || !is_natural(b)) return std::nullopt;
      return Reach{binary(op, a.low, b.low), binary(op, a.high, b.low)};
    case Op::FloorMod:
      if (b.low != b.high || !is_natural(b)) return std::nullopt;
      if (facts.proves(eq(a.low / b.low, a.high / b.low)))
        return Reach{a.low % b.low, a.low % b.low + (a.high - a.low)};
      return Reach{integer(0, b.low->dtype), b.low - 1};
    default:
      return std::nullopt;
  }
}

}  // namespace

bool Ranges::has_index(const Expr& expr) const {
  return any_of(expr, [&](const Expr& part) { return extents_.contains(part); });
}

Facts Ranges::facts_for(const std::vector<Expr>& exprs) const {
  Facts facts = sizes_;
  for (const Var& var : variables_in(exprs)) {
    const auto found = extents_.find(var);
    if (found == extents_.end() || found->second->reads_memory) continue;
    facts.bind_range(var, integer(0, var->dtype), cast(var->dtype, found->second));
  }
  return facts;
}

std::optional<Reach> Ranges::reach(const Expr& expr, const VarSet& fixed, const Facts& facts) const {
  const auto is_free = [&](const Expr& part) { return extents_.contains(part) && !fixed.contains(part); };
  if (!expr->reads_memory && !any_of(expr, is_free)) return Reach{expr, expr};
  if (!is_index_type(expr->dtype)) return std::nullopt;
  if (std::optional<Reach> found = reach_by_operands(expr, fixed, facts)) return found;
  // Wider bounds say nothing, and sums of them could wrap.
  constexpr int64_t kWidest = 1 << 20;
  const Interval range = facts.range(expr);
  if (range.low < -kWidest || range.high > kWidest) return std::nullopt;
  return Reach{integer(range.low, expr->dtype), integer(range.high, expr->dtype)};
}

std::optional<Reach> Ranges::reach_by_operands(const Expr& expr, const VarSet& fixed, const Facts& facts) const {
  const std::vector<Expr>& args = expr->args;
  if (expr->op == Op::Var) {
    const std::optional<Reach> extent = reach(extents_.at(expr), fixed, facts);
    if (!extent) return std::nullopt;
    return Reach{integer(0, expr->dtype), cast(expr->dtype, extent->high) - 1};
  }
  if (expr->op == Op::Cast || expr->op == Op::Neg) {
    const std::optional<Reach> a = is_index_type(args[0]->dtype) ? reach(args[0], fixed, facts) : std::nullopt;
    if (!a) return std::nullopt;
    const Expr first = with_args(expr, {a->low});
    const Expr last = with_args(expr, {a->high});
    return expr->op == Op::Cast ? Reach{first, last} : Reach{last, first};
  }
  if (expr->op < Op::Select || args.size() < 2) return std::nullopt;
  const std::optional<Reach> a = reach(args[args.size() - 2], fixed, facts);
  const std::optional<Reach> b = a ? reach(args.back(), fixed, facts) : std::nullopt;
  return a && b ? reach_of_pair(expr->op, *a, *b, facts) : std::nullopt;
}

}  // namespace tw::te
