#include "analysis/simplifier.h"

#include <algorithm>

#include "ir/buffer.h"

namespace tw {
namespace {

/// Larger operands are simplified on their own, so that what they share is worked out once.
constexpr uint32_t kMaxUnsharedSize = 128;
constexpr int kMaxNestedRewrites = 200;

Expr simplify_cast(Bounds& bounds, const Expr& expr) {
  const Expr& source = expr->args[0];
  if (source->op != Op::Cast || !is_integer(source->dtype) || !is_integer(source->args[0]->dtype)) return {};
  const bool keeps_value = bounds.values(source->args[0]).fit(source->dtype);
  return keeps_value || bits(expr->dtype) <= bits(source->dtype) ? cast(expr->dtype, source->args[0]) : Expr();
}

Expr simplify_truncation(Bounds& bounds, const Expr& expr) {
  if (bounds.values(expr->args[0]).low < 0 || bounds.values(expr->args[1]).low <= 0) return {};
  return make(expr->op == Op::TruncDiv ? Op::FloorDiv : Op::FloorMod, expr->args);
}

Expr simplify_magnitude(Bounds& bounds, const Expr& expr) {
  const Expr& operand = expr->args[0];
  if (bounds.values(operand).low >= 0) return operand;
  return bounds.values(operand).high <= 0 ? make(Op::Neg, {operand}) : Expr();
}

Expr apply_rules(Bounds& bounds, const Expr& expr) {
  if (expr->op == Op::Load) return is_false(mask_of(expr->args[0])) ? expr->args[1] : Expr();
  if (expr->op == Op::Select) return simplify_select(expr);
  if (expr->lanes != 1 || expr->args.empty()) return {};
  if (expr->op == Op::And || expr->op == Op::Or || expr->op == Op::Not) return simplify_logic(expr);
  if (!is_integer(expr->args[0]->dtype)) return {};
  switch (expr->op) {
    case Op::Cast:
      return is_integer(expr->dtype) ? simplify_cast(bounds, expr) : Expr();
    case Op::Mul:
      return simplify_product(bounds, expr);
    case Op::FloorDiv:
      return simplify_quotient(bounds, expr);
    case Op::FloorMod:
      return simplify_remainder(bounds, expr);
    case Op::TruncDiv:
    case Op::TruncMod:
      return simplify_truncation(bounds, expr);
    case Op::Min:
    case Op::Max:
      return simplify_extremum(bounds, expr);
    case Op::Abs:
      return simplify_magnitude(bounds, expr);
    case Op::Eq:
    case Op::Ne:
      return simplify_equality(bounds, expr);
    case Op::Lt:
    case Op::Le:
      return simplify_ordering(bounds, expr);
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
      return simplify_bitwise(bounds, expr);
    case Op::Shl:
    case Op::Shr:
      return simplify_shift(expr);
    default:
      return {};
  }
}

}  // namespace

Expr Simplifier::simplify(const Expr& expr) {
  if (is_constant(expr)) return expr;
  // An expression stands for itself until it is done, so rules that undo each other stop.
  const auto [entry, is_new] = simplified_.try_emplace(expr, expr);
  Expr& result = entry->second;
  if (is_new) result = step(expr);
  return result;
}

Expr Simplifier::step(const Expr& expr) {
  // An extern call may have effects, so no rule may drop, merge or reorder it.
  if (calls_extern(expr)) return simplify_operands(expr);
  if (is_linear_step(expr)) return simplify_sum(expr);

  Expr node = simplify_operands(expr);
  if (node != expr) return simplify(node);
  if (Expr value = known_value(node)) return value;
  Expr next = apply_rules(bounds_, node);
  if (!next && node->op == Op::Cast && is_scalar_integer(node)) next = bounds_.linear(node).to_expr(node->dtype);
  if (!next || next == node || rewrites_ == kMaxNestedRewrites) return node;
  ++rewrites_;
  next = simplify(next);
  --rewrites_;
  return next;
}

Expr Simplifier::simplify_operands(const Expr& expr) {
  if (expr->args.empty()) return expr;
  std::vector<Expr> args = expr->args;
  if (expr->op == Op::Select) {
    args[0] = simplify(args[0]);
    args[1] = simplify_under(args[0], args[1]);
    args[2] = simplify_under(negation(args[0]), args[2]);
  } else {
    for (Expr& arg : args) arg = simplify(arg);
  }
  return args == expr->args ? expr : with_args(expr, std::move(args));
}

Expr Simplifier::simplify_under(const Expr& condition, const Expr& expr) {
  Expr plain = simplify(expr);
  if (plain->args.empty() || plain->size > kMaxUnsharedSize || is_constant(condition)) return plain;
  const auto teaches = [](const Expr& term) { return term->lanes == 1 && !term->reads_memory; };
  if (std::ranges::none_of(conjuncts(condition), teaches)) return plain;
  // Each level of nested selects doubles the work, so only the outer two are given their conditions.
  if (selects_ == 2) return plain;
  Simplifier inner(with_condition(*this, condition));
  inner.selects_ = selects_ + 1;
  return inner.simplify(plain);
}

void Simplifier::collect(const Expr& expr, Wide factor, Sum& sum) {
  for_each_addend(expr, factor, [&](const Expr& addend, Wide scale) {
    if (is_linear_step(addend) && addend->size <= kMaxUnsharedSize) {
      collect(addend, scale, sum);
    } else {
      bounds_.gather(simplify(addend), scale, sum);
    }
  });
}

Expr Simplifier::simplify_sum(const Expr& expr) {
  Sum sum;
  collect(expr, 1, sum);
  sum.wrap(expr->dtype);
  const bool joined = join_digits(sum);
  Expr result = sum.to_expr(expr->dtype);
  if (joined) return simplify(result);
  if (Expr value = known_value(result)) return value;
  simplified_.try_emplace(result, result);
  return result;
}

bool Simplifier::join_digits(Sum& sum) {
  for (const Term& term : sum.terms) {
    const Expr atom = term.atom;
    const Wide scale = term.coefficient;
    // x / 32 * 4 is x / 8, where 32 divides x.
    if (const Wide divisor = constant_divisor(atom, Op::FloorDiv)) {
      const Wide common = wide::gcd(divisor, scale);
      if (common == 1 || bounds_.values(atom->args[0]).multiple % divisor != 0) continue;
      sum.add(atom, -scale);
      sum.add(make(Op::FloorDiv, {atom->args[0], wide::constant(divisor / common, atom->dtype)}), scale / common);
      return true;
    }
    const Wide radix = constant_divisor(atom, Op::FloorMod);
    if (radix == 0 || radix > INT32_MAX) continue;
    const Expr& number = atom->args[0];
    for (const Term& other : sum.terms) {
      if (other.coefficient != scale * radix || (other.atom->op != Op::FloorDiv && other.atom->op != Op::FloorMod)) {
        continue;
      }
      const Expr upper = other.atom;
      const Expr quotient = simplify(make(Op::FloorDiv, {number, atom->args[1]}));
      const Wide upper_radix = constant_divisor(upper, Op::FloorMod);
      Expr joined;
      // x / c * c + x % c is x.
      if (upper == quotient) joined = number;
      // x / c % b * c + x % c is x % (b * c).
      if (upper_radix != 0 && upper->args[0] == quotient && upper_radix * radix <= wide::highest(atom->dtype)) {
        joined = make(Op::FloorMod, {number, wide::constant(upper_radix * radix, atom->dtype)});
      }
      if (!joined) continue;
      sum.add(atom, -scale);
      sum.add(upper, -scale * radix);
      sum.add(joined, scale);
      return true;
    }
  }
  return false;
}

Expr Simplifier::known_value(const Expr& expr) {
  if (expr->lanes != 1 || is_float(expr->dtype) || expr->op == Op::Place) return {};
  const Values values = bounds_.values(expr);
  if (values.low == values.high) return wide::constant(values.low, expr->dtype);
  const Record* record = expr->dtype == DType::Bool ? bounds_.knowledge().find(expr) : nullptr;
  if (record == nullptr || !record->definition || rewrites_ == kMaxNestedRewrites) return {};
  ++rewrites_;
  Expr definition = simplify(record->definition);
  --rewrites_;
  return is_constant(definition) ? definition : Expr();
}

bool Simplifier::calls_extern(const Expr& expr) {
  if (!expr->reads_memory) return false;
  if (const auto known = calls_extern_.find(expr); known != calls_extern_.end()) return known->second;
  const bool calls =
      expr->op == Op::Extern || std::ranges::any_of(expr->args, [&](const Expr& arg) { return calls_extern(arg); });
  return calls_extern_[expr] = calls;
}

}  // namespace tw
