// Each series is Taylor's, cut where the relative error falls to about 1e-10: a few thousandths of F32's last place.

#include <array>
#include <cmath>
#include <numbers>

#include "support/error.h"
#include "targets/llvm/math/functions.h"

namespace tw::llvm::math {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

/// Term i is sign^i / (first + step * i)!.
template <size_t count>
constexpr std::array<double, count> over_factorials(int first, int step, double sign) {
  std::array<double, count> terms{};
  double term = 1;
  int reached = 0;
  for (size_t i = 0; i < count; ++i, term *= sign) {
    while (reached < first + step * static_cast<int>(i)) term /= ++reached;
    terms[i] = term;
  }
  return terms;
}

/// Term i is sign^i / (2i + 1).
template <size_t count>
constexpr std::array<double, count> over_odd_numbers(double sign) {
  std::array<double, count> terms{};
  double power = 1;
  for (size_t i = 0; i < count; ++i, power *= sign) terms[i] = power / static_cast<double>(2 * i + 1);
  return terms;
}

/// e^x = power * (1 + excess).
struct Exponential {
  Real power;
  Real excess;
};

Exponential exponential(const Real& x) {
  // Well past F32's range, and well within F64's.
  const Real bounded = clamp(x, 200);
  const Nearest n = nearest(bounded, std::numbers::log2e, 1023);
  const Real rest = multiply_add(n.number, -ln2, bounded);
  return {from_bits(n.biased << x.mantissa_bits()), polynomial(rest, over_factorials<9>(1, 1, 1)) * rest};
}

Real exp(const Real& x) {
  const auto [power, excess] = exponential(x);
  return multiply_add(power, excess, power);
}

Real expm1(const Real& x) {
  const auto [power, excess] = exponential(x);
  return with_sign_of(multiply_add(power, excess, power - 1), x);
}

Real sinh(const Real& x) {
  const Real grown = expm1(magnitude(x));
  return with_sign_of((grown + grown / (grown + 1)) * 0.5, x);
}

Real cosh(const Real& x) {
  const Real grown = exp(magnitude(x));
  return multiply_add(grown, 0.5, 0.5 / grown);
}

/// ln(2^exponent * (1 + f)), by ln(1 + f) = 2 atanh(f / (2 + f)). The series is longer than the others, because `pow`
/// multiplies its error by up to a hundred.
Real log_of_parts(const Real& f, const Real& exponent) {
  const Real s = f / (f + 2);
  const Real series = polynomial(s * s, over_odd_numbers<8>(1));
  return multiply_add(exponent, ln2, series * (s + s));
}

Real natural_log(const Real& x) {
  const auto [fraction, exponent] = split_exponent(x);
  return logarithm_or_limit(x, log_of_parts(fraction - 1, exponent));
}

Real log1p(const Real& x) {
  const Real sum = x + 1;
  const auto [fraction, exponent] = split_exponent(sum);
  // The sum has lost the digits of a tiny x.
  const Mask unscaled = equal(exponent, 0);
  const Real f = select(unscaled, x, fraction - 1);
  return logarithm_or_limit(sum, with_sign_of(log_of_parts(f, exponent), x));
}

Real round(const Real& x) { return intrinsic("rint", {x}); }

Real pow(const Real& x, const Real& y) {
  const Real size = magnitude(x);
  const Real power = exp(natural_log(size) * y);
  const Mask whole = equal(round(y), y);
  const Real half = y * 0.5;
  const Mask odd = whole & !equal(round(half), half);
  const Real unsigned_result = select(equal(size, 1), x.like(1), power);
  const Real result = select(odd, with_sign_of(unsigned_result, x), unsigned_result);
  const Mask negative = x < 0;
  const Mask finite_negative = negative & (size < INFINITY);
  const Real defined = select(finite_negative & !whole, x.like(NAN), result);
  return select(equal(y, 0), x.like(1), defined);
}

/// An angle between -pi/4 and pi/4 that differs from x by a whole number of quarter turns.
Real after_few_turns(const Real& x, const Real& quarters) {
  // The first part of pi/2 has 33 digits, so that its product is exact.
  return multiply_add(quarters, -0x1.0b4611a626331p-34, multiply_add(quarters, -0x1.921fb544p0, x));
}

/// x less a whole number of full turns, as quarter turns: those that are whole, and the rest.
std::pair<Real, Real> after_many_turns(const Real& x) {
  // 2/pi in pieces of 24 bits. Each product with x is exact, and so is its remainder by four.
  constexpr double kPieces[] = {0xa2f983p-24,  0x6e4e44p-48,  0x1529fcp-72,  0x2757d1p-96,
                                0xf534ddp-120, 0xc0db62p-144, 0x95993cp-168, 0x439041p-192};
  Real quarters = x.like(0);
  Real rest = x.like(0);
  for (const double piece : kPieces) {
    const Real product = x * piece;
    const Real sum = rest + multiply_add(round(product * 0.25), -4, product);
    const Real whole = nearest(sum, 1).number;
    quarters = quarters + whole;
    rest = sum - whole;
  }
  return {quarters, rest};
}

Real circular(Op op, const Real& x) {
  const Real size = magnitude(x);
  const Real few = nearest(size, 2 / pi).number;
  const Real small_angle = after_few_turns(size, few);

  // Huge angles are rare, so a branch spares the others their reduction.
  Writer& out = *x.out;
  const Mask huge = size > 0x1p20;
  const Value any_huge = out.any(huge.value);
  const Label before = out.current();
  Label after;
  std::pair<Real, Real> mixed;
  out.when(any_huge, [&] {
    const auto [many, rest] = after_many_turns(size);
    mixed = {select(huge, many, few), select(huge, rest * (pi / 2), small_angle)};
    after = out.current();
  });
  const auto merge = [&](const Real& usual, const Real& rare) -> Real {
    const Type& type = x.value.type;
    return {&out, out.define(type, "phi {} [ {}, %{} ], [ {}, %{} ]", type.text(), usual.value.name, before,
                             rare.value.name, after)};
  };
  const Real quarters = merge(few, mixed.first);
  const Real angle = merge(small_angle, mixed.second);

  const Real square = angle * angle;
  const Real sine = polynomial(square, over_factorials<6>(1, 2, -1)) * angle;
  const Real cosine = polynomial(square, over_factorials<6>(0, 2, -1));
  // The cosine is the sine a quarter turn later.
  const Bits quadrant = nearest(quarters, 1, op == Op::Cos ? 1 : 0).biased;
  const Mask odd = has_bit(quadrant, 0);
  Real result = select(odd, cosine, sine);
  if (op == Op::Tan) {
    result = result / select(odd, -sine, cosine);
  } else {
    const Mask second_half = has_bit(quadrant, 1);
    result = select(second_half, -result, result);
  }
  return op == Op::Cos ? result : result * with_sign_of(x.like(1), x);
}

Real atan2(const Real& y, const Real& x) {
  const Real height = magnitude(y);
  const Real width = magnitude(x);
  const Mask steep = width < height;
  const Real low = select(steep, width, height);
  const Real high = select(steep, height, width);
  // Past an eighth of pi, the angle is measured from the diagonal.
  const Mask diagonal = high * (std::numbers::sqrt2 - 1) < low;
  const Real rise = select(diagonal, low - high, low);
  const Real slope = rise / select(diagonal, low + high, high);
  const Real series = polynomial(slope * slope, over_odd_numbers<12>(-1)) * slope;
  Real angle = select(diagonal, series + pi / 4, series);
  // Two zeros and two infinities have no quotient.
  const Real of_equals = select(equal(high, 0), high, x.like(pi / 4));
  angle = select(equal(low, high), of_equals, angle);
  angle = select(steep, pi / 2 - angle, angle);
  const Mask backwards = has_sign(x);
  return with_sign_of(select(backwards, pi - angle, angle), y);
}

/// The third side of a right triangle whose hypotenuse is one. The square of an F32 value is exact.
Real other_side(const Real& x) { return intrinsic("sqrt", {1 - x * x}); }

}  // namespace

Real in_double(Op op, const Real& x, const Real& y) {
  switch (op) {  // clang-format off
    case Op::Exp10: return exp(x * ln10);
    case Op::Expm1: return expm1(x);
    case Op::Sinh: return sinh(x);
    case Op::Cosh: return cosh(x);
    case Op::Log10: return natural_log(x) * std::numbers::log10e;
    case Op::Log1p: return log1p(x);
    case Op::Pow: return pow(x, y);
    case Op::Sin: case Op::Cos: case Op::Tan: return circular(op, x);
    case Op::Asin: return atan2(x, other_side(x));
    case Op::Acos: return atan2(other_side(x), x);
    case Op::Atan: return atan2(x, x.like(1));
    case Op::Atan2: return atan2(x, y);
    default: internal_error("not a transcendental function");
  }  // clang-format on
}

}  // namespace tw::llvm::math
