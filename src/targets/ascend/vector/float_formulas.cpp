#include <cmath>
#include <limits>
#include <numbers>

#include "ir/walk.h"
#include "targets/ascend/vector/formulas.h"

namespace tw::ascend {
namespace {

using std::numbers::pi;
constexpr double kInfinite = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

/// An F32 expression, so that formulas read as mathematics.
struct Real {
  Real(Expr value) : expr(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Real(double value) : expr(real(value)) {}     // NOLINT(google-explicit-constructor)
  Expr expr;

  friend Real operator+(const Real& a, const Real& b) { return make(Op::Add, {a.expr, b.expr}); }
  friend Real operator-(const Real& a, const Real& b) { return make(Op::Sub, {a.expr, b.expr}); }
  friend Real operator*(const Real& a, const Real& b) { return make(Op::Mul, {a.expr, b.expr}); }
  friend Real operator/(const Real& a, const Real& b) { return make(Op::Div, {a.expr, b.expr}); }
  friend Expr operator<(const Real& a, const Real& b) { return lt(a.expr, b.expr); }
  [[nodiscard]] Expr equals(const Real& other) const { return eq(expr, other.expr); }
  [[nodiscard]] Real apply(Op op) const { return make(op, {expr}); }
  [[nodiscard]] Real abs() const { return apply(Op::Abs); }
  [[nodiscard]] Real clamped(double low, double high) const { return minimum(maximum(expr, real(low)), real(high)); }
  [[nodiscard]] Expr as_bits() const { return reinterpret(DType::I32, expr); }
  [[nodiscard]] Real with_sign_of(const Real& other) const { return make(Op::CopySign, {expr, other.expr}); }
  [[nodiscard]] Expr has_sign_bit() const { return Real(cast(DType::F32, as_bits())) < 0.0; }
};

Real choose(const Expr& condition, const Real& a, const Real& b) { return select(condition, a.expr, b.expr); }

Real from_integer_bits(const Expr& bits) { return reinterpret(DType::F32, bits); }

/// The sum of `coefficient(n) * x^n` for `n` below `terms`.
Real series(const Real& x, int terms, const std::function<double(int)>& coefficient) {
  Real sum = coefficient(terms - 1);
  for (int n = terms - 2; n >= 0; --n) sum = sum * x + coefficient(n);
  return sum;
}

double factorial(int n) { return std::tgamma(n + 1.0); }
double alternating(int n) { return n % 2 == 0 ? 1.0 : -1.0; }

/// The leading `count` bits of a constant, whose product with a short whole number is exact.
double leading_bits(double value, int count) {
  const int shift = count - 1 - std::ilogb(value);
  return std::ldexp(std::round(std::ldexp(value, shift)), -shift);
}

/// The nearest exponent that a normal number can have.
Real nearest_exponent(const Real& x) { return x.clamped(-126, 127).apply(Op::Round); }

Real exp_times_power_of_two(const Real& x, const Real& exponent) {
  return x.apply(Op::Exp) * from_integer_bits(binary(Op::Shl, cast(DType::I32, exponent.expr) + 127, 23));
}

Real power_of_ten(const Real& x) {
  const double step = std::log10(2.0);
  const double head = leading_bits(step, 12);
  const Real n = nearest_exponent(x * (1 / step));
  return exp_times_power_of_two((x + n * -head + n * (head - step)) * std::numbers::ln10, n);
}

/// For a positive normal number, a whole part and one of at most a half that add up to its binary logarithm.
std::pair<Real, Real> split_logarithm(const Real& x) {
  constexpr int64_t kRootOfHalf = 0x3f3504f3;
  const Expr exponent = binary(Op::Shr, x.as_bits() - kRootOfHalf, 23);
  const Real significand = from_integer_bits(x.as_bits() - binary(Op::Shl, exponent, 23));
  return {cast(DType::F32, exponent), significand.apply(Op::Log) * std::numbers::log2e};
}

Real binary_logarithm(const Real& x, bool fast) {
  Real plain = x.apply(Op::Log) * std::numbers::log2e;
  if (fast) return plain;
  // Powers of two must give whole numbers.
  const auto [whole, fraction] = split_logarithm(x);
  return choose(plain.abs() < 126.0, whole + fraction, plain);
}

Real whole_power(const Real& x, int exponent) {
  if (exponent < 0) return 1.0 / whole_power(x, -exponent);
  if (exponent <= 1) return exponent == 0 ? Real(1.0) : x;
  const Real root = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

Real power(const Real& x, const Real& y, bool fast) {
  if (y.expr->op == Op::Const) {
    const double known = Scalar{DType::F32, y.expr->bits}.as_float();
    if (known == std::trunc(known) && known >= -1 && known <= 8) return whole_power(x, static_cast<int>(known));
  }
  const Real logarithm = x.abs().apply(Op::Log);
  Real size = (y * logarithm).apply(Op::Exp);
  if (!fast) {
    // The large part of the exponent is an exact product, so that its rounding does not grow with the result.
    const auto [whole, fraction] = split_logarithm(x.abs());
    const Real head = from_integer_bits(binary(Op::Shl, binary(Op::Shr, y.as_bits(), 12), 12));
    const Real rest = (y - head) * whole + y * fraction;
    const Real n = nearest_exponent(head * whole + rest);
    const Real precise = exp_times_power_of_two((head * whole - n + rest) * std::numbers::ln2, n);
    size = choose(both(logarithm.abs() < 87.0, y.abs() < 1e30), precise, size);
  }
  size = choose(either(x.abs().equals(1.0), y.equals(0.0)), 1.0, size);
  const Expr is_whole = y.apply(Op::Round).equals(y);
  const Expr is_odd = both(is_whole, negation((y * 0.5).apply(Op::Round).equals(y * 0.5)));
  const Expr is_undefined = both(both(x < 0.0, Real(-kInfinite) < x), negation(is_whole));
  return choose(is_undefined, kNotANumber, choose(is_odd, size.with_sign_of(x), size));
}

/// The sine of `x` plus so many quarter turns. From 2^22 on, where floats are half a radian apart, it is NaN.
Real sine(const Real& x, int quarters) {
  const Real turns = (quarters == 0 ? x * (1 / pi) : x * (1 / pi) + 0.5).apply(Op::Round);
  const Real multiple = quarters == 0 ? turns : turns - 0.5;
  // Both halves of the multiple have exact products with the pieces of pi.
  const Real high = (multiple * (1.0 / 2048)).apply(Op::Trunc) * 2048.0;
  const Real low = multiple - high;
  Real rest = x;
  double remaining = pi;
  for (int piece = 0; piece < 3; ++piece) {
    const double head = leading_bits(remaining, 11);
    rest = rest + high * -head + low * -head;
    remaining -= head;
  }
  rest = rest + multiple * -remaining;
  const Real sign = (turns + (turns * 0.5).apply(Op::Floor) * -2.0) * -2.0 + 1.0;
  const Real value = rest * series(rest * rest, 8, [](int n) { return alternating(n) / factorial(2 * n + 1); });
  return choose(x.abs() < 0x1p22, value * sign, kNotANumber);
}

/// The angle of a point in the first quadrant.
Real angle_of(const Real& y, const Real& x) {
  const Expr is_steep = x < y;
  const Real slope = choose(is_steep, x, y) / choose(is_steep, y, x);
  const Expr is_far = Real(std::numbers::sqrt2 - 1) < slope;
  const Real t = choose(is_far, (slope - 1.0) / (slope + 1.0), slope);
  const Real small = t * series(t * t, 9, [](int n) { return alternating(n) / (2 * n + 1); });
  const Real angle = choose(is_far, small + pi / 4, small);
  return choose(is_steep, pi / 2 - angle, angle);
}

Real full_angle(const Real& y, const Real& x) {
  // Two zeros, or two infinities, have no slope.
  const Real diagonal = choose(y.equals(0.0), 0.0, pi / 4);
  const Real angle = choose(x.abs().equals(y.abs()), diagonal, angle_of(y.abs(), x.abs()));
  return choose(x.has_sign_bit(), pi - angle, angle).with_sign_of(y);
}

Real error_function(const Real& x, bool fast) {
  // Abramowitz and Stegun, 7.1.26.
  constexpr double kTail[] = {0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429};
  const Real t = 1.0 / (x.abs() * 0.3275911 + 1.0);
  const Real far = t * series(t, 5, [&](int n) { return -kTail[n]; }) * (x * x * -1.0).apply(Op::Exp) + 1.0;
  if (fast) return far.with_sign_of(x);
  const Real near = x * series(x * x, 7, [](int n) {
                      return 2 * std::numbers::inv_sqrtpi * alternating(n) / (factorial(n) * (2 * n + 1));
                    });
  return choose(x.abs() < 0.6, near, far.with_sign_of(x));
}

Real hyperbolic_tangent(const Real& x, bool fast) {
  Real far = -2.0 / ((x * 2.0).apply(Op::Exp) + 1.0) + 1.0;
  if (fast) return far;
  // Lambert's continued fraction, cut after its fourth term.
  const Real square = x * x;
  return choose(square < 0.25, x * ((square * 10.0 + 105.0) / ((square + 45.0) * square + 105.0)), far);
}

/// Half of exp(|x|) plus `sign` halves of its inverse, with no overflow before the result's own.
Real hyperbolic(const Real& x, double sign) {
  const Real root = (x.abs() * 0.5).apply(Op::Exp);
  const Real half = root * 0.5 * root;
  return half + sign * 0.25 / half;
}

Real logarithm_after_one(const Real& x) {
  // The quotient cancels the rounding of the sum.
  const Real sum = x + 1.0;
  const Real corrected = sum.apply(Op::Log) * (x / (sum - 1.0));
  return choose(either(sum.equals(1.0), x.equals(kInfinite)), x, corrected);
}

Real other_side(const Real& x) { return ((1.0 - x) * (x + 1.0)).apply(Op::Sqrt); }

Real formula_of(Op op, const Real& x, const Real& y, bool fast) {
  switch (op) {
    case Op::Neg:
      return x * -1.0;
    case Op::Rsqrt:
      return 1.0 / x.apply(Op::Sqrt);
    case Op::Exp2:
      if (fast) return (x * std::numbers::ln2).apply(Op::Exp);
      return exp_times_power_of_two((x - nearest_exponent(x)) * std::numbers::ln2, nearest_exponent(x));
    case Op::Exp10:
      return fast ? (x * std::numbers::ln10).apply(Op::Exp) : power_of_ten(x);
    case Op::Expm1:
      return choose(x.abs() < 0.5, x * series(x, 8, [](int n) { return 1 / factorial(n + 1); }),
                    x.apply(Op::Exp) - 1.0);
    case Op::Log2:
      return binary_logarithm(x, fast);
    case Op::Log10:
      return x.apply(Op::Log) * std::numbers::log10e;
    case Op::Log1p:
      return logarithm_after_one(x);
    case Op::Pow:
      return power(x, y, fast);
    case Op::Erf:
      return error_function(x, fast);
    case Op::Sin:
      return sine(x, 0);
    case Op::Cos:
      return sine(x, 1);
    case Op::Tan:
      return sine(x, 0) / sine(x, 1);
    case Op::Asin:
      return angle_of(x.abs(), other_side(x)).with_sign_of(x);
    case Op::Acos:
      return angle_of((1.0 - x).apply(Op::Sqrt), (x + 1.0).apply(Op::Sqrt)) * 2.0;
    case Op::Atan:
      return angle_of(x.abs(), 1.0).with_sign_of(x);
    case Op::Atan2:
      return full_angle(x, y);
    case Op::Sinh:
      return choose(x.abs() < 1.0, x * series(x * x, 6, [](int n) { return 1 / factorial(2 * n + 1); }),
                    hyperbolic(x, -1).with_sign_of(x));
    case Op::Cosh:
      return hyperbolic(x, 1);
    case Op::Tanh:
      return hyperbolic_tangent(x, fast);
    case Op::CopySign:
      return from_integer_bits(binary(Op::BitOr, x.abs().as_bits(), binary(Op::BitAnd, y.as_bits(), INT32_MIN)));
    default:
      return Expr();
  }
}

}  // namespace

bool is_transcendental(Op op) { return op >= Op::Exp && op <= Op::Tanh; }

Expr widened(const Expr& expr) {
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(cast(DType::F32, arg));
  return cast(expr->dtype, make(expr->op, std::move(args)));
}

Expr with_hardware_extrema(const Expr& expr, bool skips_nans) {
  const auto translate = [&](const Expr& part) {
    if ((part->op != Op::Min && part->op != Op::Max) || !is_float(part->dtype) || !skips_nans) return part;
    const bool swaps = part->args[0]->args.empty();
    const Expr& a = part->args[swaps ? 1 : 0];
    const Expr& b = part->args[swaps ? 0 : 1];
    return select(either(part->op == Op::Max ? le(b, a) : le(a, b), make(Op::IsNan, {b})), a, b);
  };
  return rewrite(expr, [&](const Expr& part) {
    if (part->op != Op::Select || !is_float(part->dtype) || part->args[2]->op != Op::Select) return translate(part);
    const Expr& a = part->args[1];
    const Expr& b = part->args[2]->args[1];
    for (const Op op : {Op::Min, Op::Max}) {
      const Expr plain = binary(op, a, b);
      if (part == select(make(Op::IsNan, {a}), a, select(make(Op::IsNan, {b}), b, translate(plain)))) return plain;
    }
    return part;
  });
}

Expr float_formula(const Expr& expr, bool fast) {
  if (expr->op == Op::Fma) return expr->args[0] * expr->args[1] + expr->args[2];
  return formula_of(expr->op, expr->args[0], expr->args.back(), fast).expr;
}

}  // namespace tw::ascend
