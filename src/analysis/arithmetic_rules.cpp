// Rules for products, quotients, remainders and bitwise operations. In comments, c, d and g are positive constants.

#include <algorithm>

#include "analysis/simplifier.h"

namespace tw {
namespace {

Expr with_constant(Op op, const Expr& a, Wide b) { return make(op, {a, wide::constant(b, a->dtype)}); }

bool is_bitwise(const Expr& expr) { return expr->op == Op::BitAnd || expr->op == Op::BitOr || expr->op == Op::BitXor; }

bool is_multiple(Bounds& bounds, const Expr& expr, Wide of) { return bounds.values(expr).multiple % of == 0; }

bool is_below(Bounds& bounds, const Expr& a, const Expr& b) {
  return bounds.values(a).low >= 0 && bounds.proves_negative(bounds.exact(a).minus(bounds.exact(b)));
}

/// The node with `op` by c applied to each operand that gives it its value.
Expr distribute(const Expr& node, Op op, Wide c) {
  std::vector<Expr> args = node->args;
  for (size_t i = node->op == Op::Select ? 1 : 0; i < args.size(); ++i) args[i] = with_constant(op, args[i], c);
  return with_args(node, std::move(args));
}

/// Divides a widened index in its own type.
Expr narrowed(Bounds& bounds, const Expr& expr, Wide c) {
  const Expr& x = expr->args[0];
  if (x->op != Op::Cast) return {};
  const Expr& source = x->args[0];
  const bool widens = is_integer(source->dtype) && bits(source->dtype) >= 32 && bits(source->dtype) < bits(x->dtype);
  if (!widens || c > wide::highest(source->dtype) || !bounds.values(source).fit(x->dtype)) return {};
  return cast(x->dtype, with_constant(expr->op, source, c));
}

Expr divide_node(Bounds& bounds, const Expr& x, Wide c) {
  const auto vanishes = [&](const Expr& operand) { return bounds.values(operand).within(0, c - 1); };
  const Wide inner = constant_divisor(x, Op::FloorDiv);
  const Wide modulus = constant_divisor(x, Op::FloorMod);
  const bool chooses = x->op == Op::Min || x->op == Op::Max || x->op == Op::Select;
  const bool shifts_bits = is_bitwise(x) && wide::is_power_of_two(c);
  // y / d / c is y / (d * c).
  if (inner != 0 && inner <= wide::highest(x->dtype) / c) return with_constant(Op::FloorDiv, x->args[0], inner * c);
  // y % (d * c) / c is y / c % d.
  if (modulus != 0 && modulus % c == 0) {
    return with_constant(Op::FloorMod, with_constant(Op::FloorDiv, x->args[0], c), modulus / c);
  }
  if ((chooses || shifts_bits) && is_multiple(bounds, x, c)) return distribute(x, Op::FloorDiv, c);
  if (shifts_bits && std::ranges::any_of(x->args, vanishes)) return distribute(x, Op::FloorDiv, c);
  return {};
}

Expr divide_sum(Bounds& bounds, const Sum& sum, Wide c, DType dtype) {
  // (c * q + r) / c is q + r / c.
  Sum whole{{}, wide::floor_div(sum.constant, c)};
  Sum rest{{}, wide::floor_mod(sum.constant, c)};
  for (const Term& term : sum.terms) {
    const Wide common = wide::gcd(term.coefficient, c);
    if (bounds.multiple(term) % c != 0 || c / common > wide::highest(term.atom->dtype)) {
      rest.terms.push_back(term);
    } else {
      whole.add(with_constant(Op::FloorDiv, term.atom, c / common), term.coefficient / common);
    }
  }
  if (!whole.is_zero() && bounds.fits(rest, dtype)) {
    return whole.to_expr(dtype) + with_constant(Op::FloorDiv, rest.to_expr(dtype), c);
  }
  // (g * h + k) / (g * d) is (h + k / g) / d.
  if (const Wide g = wide::gcd(sum.common_factor(), c); g > 1) {
    return with_constant(Op::FloorDiv, sum.divided(g).to_expr(dtype), c / g);
  }
  // (high + low) / c is high / c, where the granule divides c.
  const std::optional<Split> parts = bounds.split(sum, c);
  if (parts && !parts->low.terms.empty() && bounds.fits(parts->high, dtype)) {
    return with_constant(Op::FloorDiv, parts->high.to_expr(dtype), c);
  }
  return {};
}

Expr reduce_sum(Bounds& bounds, const Sum& sum, Wide c, DType dtype) {
  // Wrapping does not change a remainder by a power of two.
  const auto usable = [&](const Sum& part) { return wide::is_power_of_two(c) || bounds.fits(part, dtype); };
  const auto remainder = [&](const Sum& part, Wide by) { return with_constant(Op::FloorMod, part.to_expr(dtype), by); };

  // (c * q + r) % c is r % c.
  Sum rest{{}, wide::floor_mod(sum.constant, c)};
  for (const Term& term : sum.terms) {
    if (bounds.multiple(term) % c != 0) rest.add(term.atom, term.coefficient % c);
  }
  const Values range = bounds.values(rest);
  const Wide base = range.low - wide::floor_mod(range.low, c);
  if (range.high < base + c) return rest.plus(-base).to_expr(dtype);
  if (!rest.minus(sum).is_zero() && usable(rest)) return remainder(rest, c);
  // (g * h + k) % (g * d) is (h + k / g) % d * g + k % g.
  if (const Wide g = wide::gcd(sum.common_factor(), c); g > 1) {
    return with_constant(Op::Add, with_constant(Op::Mul, remainder(sum.divided(g), c / g), g),
                         wide::floor_mod(sum.constant, g));
  }
  // (high + low) % c is high % c + low, where the granule divides c.
  const std::optional<Split> parts = bounds.split(sum, c);
  if (parts && !parts->low.is_zero() && usable(parts->high))
    return remainder(parts->high, c) + parts->low.to_expr(dtype);
  // (y % (d * c) + r) % c is (y + r) % c.
  for (const auto& [atom, coefficient] : sum.terms) {
    const Wide modulus = constant_divisor(atom, Op::FloorMod);
    if (modulus == 0 || modulus % (c / wide::gcd(coefficient, c)) != 0 || atom->dtype != dtype) continue;
    Sum opened = sum;
    opened.add(atom, -coefficient);
    opened.add(atom->args[0], coefficient);
    if (usable(opened)) return remainder(opened, c);
  }
  return {};
}

/// For `a | b` and `a ^ b`: moves the parts of `a` that lie below or above the bits of `b` out of the operation.
Expr move_untouched_bits(Bounds& bounds, Op op, const Expr& a, const Expr& b) {
  const DType dtype = a->dtype;
  const Values mask = bounds.values(b);
  const Sum sum = bounds.linear(a);
  const Wide lowest = wide::lowest_bit(mask.multiple);
  if (bounds.values(a).within(0, lowest - 1)) return a + b;
  if (const std::optional<Split> parts = lowest > 1 ? bounds.split(sum, lowest) : std::nullopt) {
    if (!parts->low.is_zero()) return make(op, {parts->high.to_expr(dtype), b}) + parts->low.to_expr(dtype);
  }
  if (mask.low < 0 || is_constant(a)) return {};
  const Wide span = wide::power_above(mask.high);
  if (span > wide::highest(dtype)) return {};
  Sum above{{}, sum.constant - wide::floor_mod(sum.constant, span)};
  for (const Term& term : sum.terms) {
    if (bounds.multiple(term) % span == 0) above.terms.push_back(term);
  }
  if (above.is_zero()) return {};
  return above.to_expr(dtype) + make(op, {sum.minus(above).to_expr(dtype), b});
}

}  // namespace

Expr simplify_product(Bounds& bounds, const Expr& expr) {
  const DType dtype = expr->dtype;
  for (size_t side = 0; side < 2; ++side) {
    // (g * a) * b is a * b * g.
    const Sum sum = bounds.linear(expr->args[side]);
    const Wide g = wide::gcd(sum.common_factor(), sum.constant);
    if (g > 1 && g <= wide::highest(dtype)) {
      return with_constant(Op::Mul, sum.divided(g).to_expr(dtype) * expr->args[1 - side], g);
    }
  }
  return precedes(expr->args[1], expr->args[0]) ? expr->args[1] * expr->args[0] : Expr();
}

Expr simplify_quotient(Bounds& bounds, const Expr& expr) {
  const Expr& x = expr->args[0];
  const Wide c = constant_divisor(expr, Op::FloorDiv);
  if (c == 0) return is_below(bounds, x, expr->args[1]) ? integer(0, expr->dtype) : Expr();
  if (c == 1) return x;
  if (Expr result = narrowed(bounds, expr, c)) return result;
  if (Expr result = divide_node(bounds, x, c)) return result;
  const Sum sum = bounds.exact(x);
  return sum.is_atom() ? Expr() : divide_sum(bounds, sum, c, expr->dtype);
}

Expr simplify_remainder(Bounds& bounds, const Expr& expr) {
  const Expr& x = expr->args[0];
  const Wide c = constant_divisor(expr, Op::FloorMod);
  if (c == 0) return is_below(bounds, x, expr->args[1]) ? x : Expr();
  if (bounds.values(x).within(0, c - 1)) return x;
  if (Expr result = narrowed(bounds, expr, c)) return result;
  if (!wide::is_power_of_two(c)) return reduce_sum(bounds, bounds.exact(x), c, expr->dtype);
  const auto vanishes = [&](const Expr& operand) { return is_multiple(bounds, operand, c); };
  if (is_bitwise(x) && std::ranges::any_of(x->args, vanishes)) return distribute(x, Op::FloorMod, c);
  return reduce_sum(bounds, bounds.linear(x), c, expr->dtype);
}

Expr simplify_bitwise(Bounds& bounds, const Expr& expr) {
  const Op op = expr->op;
  const DType dtype = expr->dtype;
  const Expr& a = expr->args[0];
  const Expr& b = expr->args[1];
  if (a == b) return op == Op::BitXor ? integer(0, dtype) : a;
  if (is_constant(a) != is_constant(b) ? is_constant(a) : precedes(b, a)) return make(op, {b, a});
  if (is_int(b, 0)) return op == Op::BitAnd ? b : a;
  // (g * x) ^ (g * y) is (x ^ y) * g, where g is a power of two.
  const Sum left = bounds.linear(a);
  const Sum right = bounds.linear(b);
  const Wide g = wide::lowest_bit(left.common_factor() | left.constant | right.common_factor() | right.constant);
  if (g > 1 && g <= wide::highest(dtype)) {
    return with_constant(Op::Mul, make(op, {left.divided(g).to_expr(dtype), right.divided(g).to_expr(dtype)}), g);
  }
  if (op == Op::BitAnd) {
    if (!is_constant(b)) return {};
    const Wide span = wide::value_of(b) + 1;
    if (wide::wrap(span, dtype) == 0) return a;
    return wide::is_power_of_two(span) && span <= wide::highest(dtype) ? with_constant(Op::FloorMod, a, span) : Expr();
  }
  // (x ^ y) ^ y is x.
  for (const auto& [outer, other] : {std::pair(a, b), std::pair(b, a)}) {
    if (op != Op::BitXor || outer->op != Op::BitXor) continue;
    if (outer->args[0] == other) return outer->args[1];
    if (outer->args[1] == other) return outer->args[0];
  }
  if (Expr result = move_untouched_bits(bounds, op, a, b)) return result;
  return move_untouched_bits(bounds, op, b, a);
}

Expr simplify_shift(const Expr& expr) {
  if (!is_constant(expr->args[1])) return {};
  const Wide count = wide::value_of(expr->args[1]);
  if (count < 0 || count > bits(expr->dtype) - 2) return {};
  return with_constant(expr->op == Op::Shl ? Op::Mul : Op::FloorDiv, expr->args[0], Wide{1} << count);
}

}  // namespace tw
