#pragma once

#include <vector>

#include "ir/expr.h"

namespace tw {

/// Holds any value of any integer type, and the product of two 64-bit signed ones.
using Wide = __int128_t;

namespace wide {

constexpr Wide abs(Wide a) { return a < 0 ? -a : a; }
/// Requires: `b` is positive.
constexpr Wide floor_div(Wide a, Wide b) { return (a < 0 ? a - b + 1 : a) / b; }
constexpr Wide floor_mod(Wide a, Wide b) { return a - floor_div(a, b) * b; }
constexpr Wide power_of_two(int exponent) { return Wide{1} << exponent; }
/// The largest power of two that divides `a`; 0 for 0.
constexpr Wide lowest_bit(Wide a) { return a & -a; }
constexpr bool is_power_of_two(Wide a) { return a > 0 && lowest_bit(a) == a; }
/// The smallest power of two above `a`.
Wide power_above(Wide a);
Wide gcd(Wide a, Wide b);

Wide lowest(DType dtype);
Wide highest(DType dtype);
/// The number of least magnitude that equals `value` in the type's wrapping arithmetic.
Wide wrap(Wide value, DType dtype);
/// Requires: `constant` is an integer or Bool constant.
Wide value_of(const Expr& constant);
Expr constant(Wide value, DType dtype);

}  // namespace wide

struct Term {
  Expr atom;
  Wide coefficient = 0;
};

/// `constant + coefficient * atom + ...` over the whole numbers: it never wraps, and its atoms may differ in type.
/// No atom appears twice and no coefficient is zero.
struct Sum {
  std::vector<Term> terms;
  Wide constant = 0;

  static Sum of(const Expr& atom) { return {{{atom, 1}}, 0}; }
  void add(const Expr& atom, Wide coefficient);
  void add(const Sum& other, Wide factor = 1);
  [[nodiscard]] Wide coefficient_of(const Expr& atom) const;
  [[nodiscard]] bool is_atom() const { return terms.size() == 1 && terms[0].coefficient == 1 && constant == 0; }
  [[nodiscard]] bool is_zero() const { return terms.empty() && constant == 0; }
  /// The greatest common divisor of the coefficients.
  [[nodiscard]] Wide common_factor() const;
  /// The sum over `divisor`, rounded down. Requires: `divisor` divides every coefficient.
  [[nodiscard]] Sum divided(Wide divisor) const;
  [[nodiscard]] Sum negated() const;
  [[nodiscard]] Sum plus(Wide offset) const { return {terms, constant + offset}; }
  [[nodiscard]] Sum minus(const Sum& other) const;
  /// Reduces the coefficients and the constant as `wide::wrap` does.
  void wrap(DType dtype);
  /// The normal form: added terms, then subtracted ones, each in `precedes` order, then the constant.
  [[nodiscard]] Expr to_expr(DType dtype) const;
};

/// A total order that depends on the order in which variables and buffers were made, but not on their numbers or
/// addresses, so that compiling a program twice gives the same code.
bool precedes(const Expr& a, const Expr& b);

inline bool is_constant(const Expr& expr) { return expr->op == Op::Const; }
inline bool is_scalar_integer(const Expr& expr) { return expr->lanes == 1 && is_integer(expr->dtype); }
/// An integer addition, subtraction, negation or multiplication by a constant.
bool is_linear_step(const Expr& expr);
/// The positive constant that `expr`, if it is an `op`, has as its second operand; otherwise 0.
Wide constant_divisor(const Expr& expr, Op op);

/// Calls `visit(operand, factor)` for each operand of a linear step that is itself scaled by `factor`.
template <class Visitor>
void for_each_addend(const Expr& step, Wide factor, Visitor visit) {
  const std::vector<Expr>& args = step->args;
  if (step->op == Op::Mul) {
    const size_t scale = is_constant(args[1]) ? 1 : 0;
    visit(args[1 - scale], wide::wrap(factor * wide::wrap(wide::value_of(args[scale]), step->dtype), step->dtype));
    return;
  }
  visit(args[0], step->op == Op::Neg ? -factor : factor);
  if (step->op != Op::Neg) visit(args[1], step->op == Op::Sub ? -factor : factor);
}

}  // namespace tw
