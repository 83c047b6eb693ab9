#include "analysis/sum.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "ir/buffer.h"

namespace tw {

namespace wide {

Wide power_above(Wide a) {
  Wide power = 1;
  while (power <= a) power *= 2;
  return power;
}

Wide gcd(Wide a, Wide b) {
  a = abs(a);
  b = abs(b);
  while (b > 1) a = std::exchange(b, a % b);
  return b == 1 ? 1 : a;
}

Wide lowest(DType dtype) { return is_signed_integer(dtype) ? -power_of_two(bits(dtype) - 1) : 0; }

Wide highest(DType dtype) { return dtype == DType::Bool ? 1 : lowest(dtype) + power_of_two(bits(dtype)) - 1; }

Wide wrap(Wide value, DType dtype) {
  const int spare = 64 - bits(dtype);
  return static_cast<int64_t>(static_cast<uint64_t>(value) << spare) >> spare;
}

Wide value_of(const Expr& constant) {
  const Wide raw = constant->bits;
  return is_signed_integer(constant->dtype) ? wrap(raw, constant->dtype) : raw;
}

Expr constant(Wide value, DType dtype) {
  return tw::constant({dtype, static_cast<uint64_t>(value & (power_of_two(bits(dtype)) - 1))});
}

}  // namespace wide

void Sum::add(const Expr& atom, Wide coefficient) {
  const auto term = std::ranges::find(terms, atom, &Term::atom);
  if (term == terms.end()) {
    if (coefficient != 0) terms.push_back({atom, coefficient});
    return;
  }
  term->coefficient += coefficient;
  if (term->coefficient == 0) terms.erase(term);
}

void Sum::add(const Sum& other, Wide factor) {
  for (const Term& term : other.terms) add(term.atom, term.coefficient * factor);
  constant += other.constant * factor;
}

Wide Sum::coefficient_of(const Expr& atom) const {
  const auto term = std::ranges::find(terms, atom, &Term::atom);
  return term == terms.end() ? 0 : term->coefficient;
}

Wide Sum::common_factor() const {
  Wide factor = 0;
  for (const Term& term : terms) factor = wide::gcd(factor, term.coefficient);
  return factor;
}

Sum Sum::divided(Wide divisor) const {
  Sum result{terms, wide::floor_div(constant, divisor)};
  for (Term& term : result.terms) term.coefficient /= divisor;
  return result;
}

Sum Sum::negated() const {
  Sum result{terms, -constant};
  for (Term& term : result.terms) term.coefficient = -term.coefficient;
  return result;
}

Sum Sum::minus(const Sum& other) const {
  Sum result = *this;
  result.add(other, -1);
  return result;
}

void Sum::wrap(DType dtype) {
  constant = wide::wrap(constant, dtype);
  for (Term& term : terms) term.coefficient = wide::wrap(term.coefficient, dtype);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

Expr Sum::to_expr(DType dtype) const {
  Sum sum = *this;
  sum.wrap(dtype);
  std::ranges::sort(sum.terms, [](const Term& a, const Term& b) {
    return (a.coefficient > 0) != (b.coefficient > 0) ? a.coefficient > 0 : precedes(a.atom, b.atom);
  });
  Expr result;
  if (sum.terms.empty() || (sum.terms[0].coefficient < 0 && sum.constant != 0)) {
    result = wide::constant(std::exchange(sum.constant, 0), dtype);
  }
  for (const auto& [atom, coefficient] : sum.terms) {
    Expr term = atom->dtype == dtype ? atom : cast(dtype, atom);
    if (wide::abs(coefficient) != 1) term = make(Op::Mul, {term, wide::constant(wide::abs(coefficient), dtype)});
    if (result) {
      result = make(coefficient > 0 ? Op::Add : Op::Sub, {result, term});
    } else {
      result = coefficient > 0 ? term : make(Op::Neg, {term});
    }
  }
  if (sum.constant == 0) return result;
  return make(sum.constant > 0 ? Op::Add : Op::Sub, {result, wide::constant(wide::abs(sum.constant), dtype)});
}

bool precedes(const Expr& a, const Expr& b) {
  if (a == b) return false;
  const auto key = [](const Expr& expr) {
    return std::tuple(expr->op, expr->bits, expr->buffer ? expr->buffer->id : 0, expr->dtype, expr->lanes,
                      expr->args.size(), std::string_view(expr->name));
  };
  if (key(a) != key(b)) return key(a) < key(b);
  const auto [left, right] = std::ranges::mismatch(a->args, b->args);
  return left != a->args.end() && precedes(*left, *right);
}

bool is_linear_step(const Expr& expr) {
  const Op op = expr->op;
  const bool scales = op == Op::Mul && (is_constant(expr->args[0]) || is_constant(expr->args[1]));
  return (op == Op::Add || op == Op::Sub || op == Op::Neg || scales) && is_scalar_integer(expr);
}

Wide constant_divisor(const Expr& expr, Op op) {
  if (expr->op != op || !is_constant(expr->args[1])) return 0;
  return std::max<Wide>(wide::value_of(expr->args[1]), 0);
}

}  // namespace tw
