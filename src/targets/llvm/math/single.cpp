// Each polynomial is a minimax fit of the function's relative error, on the range that its comment gives. Coefficients
// were rounded to F32 one at a time, lowest first, and the rest fitted again.

#include <numbers>

#include "targets/llvm/math/functions.h"

namespace tw::llvm::math {
namespace {

/// 2^r, for |r| <= 1/2.
constexpr double kExp2[] = {1, 0.693147182, 0.240226477, 0.0555035956, 0.00961849932, 0.00133909704, 0.000153293106};
/// e^r, for |r| <= ln(2) / 2.
constexpr double kExp[] = {1, 1, 0.49999994, 0.166665211, 0.0416682661, 0.0083686756, 0.00138207432};
/// (ln(1 + f) - f) / f^2, where 1 + f is the fraction of a `Split`.
constexpr double kLog[] = {-0.499999881, 0.333333254, -0.250016004, 0.200019985,  -0.166087568,
                           0.141812652,  -0.13244839, 0.129081726,  -0.0762190744};
/// log2(1 + f) / f - 1, likewise.
constexpr double kLog2[] = {0.442695051, -0.721347511, 0.480896562,  -0.360682815, 0.28861627,
                            -0.23994334, 0.204188436,  -0.188355416, 0.186748564,  -0.116041362};
constexpr double kTanhKnee = 0.625;
/// (tanh(x) - x) / x^3 in x^2, up to the knee.
constexpr double kTanh[] = {-0.333332807, 0.133314088, -0.0537369177, 0.0206298362, -0.00569446804};
constexpr double kErfKnee = 0.875;
/// From here on, erf rounds to one.
constexpr double kErfEnd = 4;
/// erf(x) / x - 1 in x^2, up to the knee.
constexpr double kErf[] = {0.128379151, -0.376125067, 0.112819612, -0.0267720912, 0.00500147231, -0.000603426131};
/// log2(1 - erf(x)) in the distance from the knee, up to the end.
constexpr double kErfTail[] = {-2.21139812,  -3.506073,      -1.19236553,   -0.0679721236,
                               0.0168336909, -0.00343342382, 0.000417604751};

/// The high part has so few digits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Far enough to overflow and to underflow, yet the product of two normal powers of two.
constexpr double kLargestExponent = 250;
constexpr int kTwoBiases = 2 * 127;

bool is_avx512(const Machine& machine, const Real& x) { return x.value.type.lanes == 16 && machine.has("avx512dq"); }

/// An instruction on all lanes, in the current rounding mode.
Real avx512(std::string_view name, const Real& x, const Value& operand) {
  return {x.out, x.out->call(x.value.type, fmt::format("llvm.x86.avx512.mask.{}.ps.512", name),
                             {x.value, operand, x.value, constant_bits({"i16"}, -1), int32(4)})};
}

/// x * 2^n, rounded once. Requires: n has `kTwoBiases`.
Real scale(const Machine& machine, const Real& x, const Nearest& n) {
  if (is_avx512(machine, x)) return avx512("scalef", x, n.number.value);
  const Bits half = (n.biased >> 1) << x.mantissa_bits();
  const Real halfway = x * from_bits(half);
  return halfway * from_bits((n.biased << x.mantissa_bits()) - half);
}

Real exp2(const Machine& machine, const Real& x) {
  if (is_avx512(machine, x)) {
    // This gives x less its nearest whole number, and zero for an infinity, so no range is too large.
    const Real rest = avx512("reduce", x, int32(0));
    const Real whole = x - rest;
    return avx512("scalef", polynomial(rest, kExp2), whole.value);
  }
  const Real bounded = clamp(x, kLargestExponent);
  const Nearest n = nearest(bounded, 1, kTwoBiases);
  return scale(machine, polynomial(bounded - n.number, kExp2), n);
}

Real exp(const Machine& machine, const Real& x) {
  const Real bounded = clamp(x, kLargestExponent * std::numbers::ln2);
  const Nearest n = nearest(bounded, std::numbers::log2e, kTwoBiases);
  const Real rest = multiply_add(n.number, -kLn2Low, multiply_add(n.number, -kLn2High, bounded));
  return scale(machine, polynomial(rest, kExp), n);
}

/// Takes subnormals too.
Split split_any(const Real& x) {
  const Mask subnormal = x < 0x1p-126;
  const Split split = split_exponent(select(subnormal, x * 0x1p23, x));
  return {split.fraction, select(subnormal, split.exponent - 23, split.exponent)};
}

Real log(const Real& x) {
  const auto [fraction, exponent] = split_any(x);
  const Real f = fraction - 1;
  const Real curve = polynomial(f, kLog) * f;
  const Real small = multiply_add(curve, f, exponent * kLn2Low);
  return logarithm_or_limit(x, multiply_add(exponent, kLn2High, small + f));
}

Real log2(const Real& x) {
  const auto [fraction, exponent] = split_any(x);
  const Real f = fraction - 1;
  return logarithm_or_limit(x, multiply_add(polynomial(f, kLog2), f, f) + exponent);
}

Real tanh(const Machine& machine, const Real& x) {
  const Real size = magnitude(x);
  const Real square = size * size;
  const Real near = multiply_add(polynomial(square, kTanh) * square, size, size);
  // The bound keeps the quotient from being subnormal, which is slow.
  const Real far = 1 - 2 / (exp2(machine, at_most(size, 10) * (2 * std::numbers::log2e)) + 1);
  return with_sign_of(select(size < kTanhKnee, near, far), x);
}

Real erf(const Machine& machine, const Real& x) {
  const Real size = at_most(magnitude(x), kErfEnd);
  const Real near = multiply_add(polynomial(size * size, kErf), size, size);
  const Real far = 1 - exp2(machine, polynomial(size - kErfKnee, kErfTail));
  return with_sign_of(select(size < kErfKnee, near, far), x);
}

}  // namespace

std::optional<Real> in_single(const Machine& machine, Op op, const Real& x) {
  switch (op) {  // clang-format off
    case Op::Exp: return exp(machine, x);
    case Op::Exp2: return exp2(machine, x);
    case Op::Log: return log(x);
    case Op::Log2: return log2(x);
    case Op::Tanh: return tanh(machine, x);
    case Op::Erf: return erf(machine, x);
    case Op::Rsqrt: return 1 / intrinsic("sqrt", {x});
    default: return std::nullopt;
  }  // clang-format on
}

}  // namespace tw::llvm::math
