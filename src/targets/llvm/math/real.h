#pragma once

#include <initializer_list>
#include <span>

#include "targets/llvm/writer.h"

// Arithmetic that writes instructions as it goes, so that a formula reads as one. It knows no processor.

namespace tw::llvm::math {

/// The lanes' outcomes of a comparison.
struct Mask {
  Writer* out;
  Value value;
};

/// The bits of a `Real`, as a signed integer.
struct Bits {
  Writer* out;
  Value value;

  [[nodiscard]] Bits like(int64_t number) const { return {out, constant_bits(value.type, number)}; }
  [[nodiscard]] Bits with(std::string_view instruction, const Bits& other) const {
    return {out, out->binary(instruction, value, other.value)};
  }
};

/// A scalar or vector of F32 or F64.
struct Real {
  Writer* out;
  Value value;

  [[nodiscard]] bool is_double() const { return value.type.element == "double"; }
  [[nodiscard]] int mantissa_bits() const { return is_double() ? 52 : 23; }
  /// A constant of the same type.
  [[nodiscard]] Real like(double number) const;
  [[nodiscard]] Real with(std::string_view instruction, const Real& other) const {
    return {out, out->binary(instruction, value, other.value)};
  }
  [[nodiscard]] Mask is(std::string_view predicate, const Real& other) const {
    return {out, out->compare(fmt::format("fcmp {}", predicate), value, other.value)};
  }
};

inline Real operator+(const Real& a, const Real& b) { return a.with("fadd", b); }
inline Real operator-(const Real& a, const Real& b) { return a.with("fsub", b); }
inline Real operator*(const Real& a, const Real& b) { return a.with("fmul", b); }
inline Real operator/(const Real& a, const Real& b) { return a.with("fdiv", b); }
inline Real operator+(const Real& a, double b) { return a + a.like(b); }
inline Real operator-(const Real& a, double b) { return a - a.like(b); }
inline Real operator*(const Real& a, double b) { return a * a.like(b); }
inline Real operator-(double a, const Real& b) { return b.like(a) - b; }
inline Real operator/(double a, const Real& b) { return b.like(a) / b; }
inline Real operator-(const Real& a) { return {a.out, a.out->define(a.value.type, "fneg {}", a.value)}; }

/// These are false for NaN.
inline Mask operator<(const Real& a, const Real& b) { return a.is("olt", b); }
inline Mask operator<(const Real& a, double b) { return a < a.like(b); }
inline Mask operator>(const Real& a, double b) { return a.like(b) < a; }
inline Mask equal(const Real& a, const Real& b) { return a.is("oeq", b); }
inline Mask equal(const Real& a, double b) { return equal(a, a.like(b)); }

inline Mask operator&(const Mask& a, const Mask& b) { return {a.out, a.out->binary("and", a.value, b.value)}; }
inline Mask operator|(const Mask& a, const Mask& b) { return {a.out, a.out->binary("or", a.value, b.value)}; }
inline Mask operator!(const Mask& a) { return {a.out, a.out->binary("xor", a.value, constant_bits(a.value.type, 1))}; }
inline Real select(const Mask& mask, const Real& a, const Real& b) {
  return {a.out, a.out->select(mask.value, a.value, b.value)};
}

inline Bits operator-(const Bits& a, const Bits& b) { return a.with("sub", b); }
inline Bits operator<<(const Bits& a, int count) { return a.with("shl", a.like(count)); }
inline Bits operator>>(const Bits& a, int count) { return a.with("ashr", a.like(count)); }
Mask has_bit(const Bits& bits, int position);
Bits bits_of(const Real& x);
Real from_bits(const Bits& bits);

inline Real to_double(const Real& x) { return {x.out, x.out->convert("fpext", x.value, "double")}; }
inline Real to_single(const Real& x) { return {x.out, x.out->convert("fptrunc", x.value, "float")}; }

/// One of LLVM's own functions, such as "sqrt".
Real intrinsic(std::string_view name, std::initializer_list<Real> args);
inline Real magnitude(const Real& x) { return intrinsic("fabs", {x}); }
inline Real with_sign_of(const Real& x, const Real& sign) { return intrinsic("copysign", {x, sign}); }
inline Mask has_sign(const Real& x) { return has_bit(bits_of(x), x.is_double() ? 63 : 31); }

/// a * b + c, fused if the processor can.
inline Real multiply_add(const Real& a, const Real& b, const Real& c) { return intrinsic("fmuladd", {a, b, c}); }
inline Real multiply_add(const Real& a, double b, const Real& c) { return multiply_add(a, a.like(b), c); }
inline Real multiply_add(const Real& a, const Real& b, double c) { return multiply_add(a, b, a.like(c)); }
/// The constant term comes first.
Real polynomial(const Real& x, std::span<const double> coefficients);

/// These keep NaN.
inline Real at_most(const Real& x, double limit) { return select(x > limit, x.like(limit), x); }
inline Real clamp(const Real& x, double limit) { return at_most(select(x < -limit, x.like(-limit), x), limit); }

/// The whole number nearest to some product.
struct Nearest {
  Real number;
  /// Its low bits hold the number plus the bias, in two's complement.
  Bits biased;
};

/// Requires: the product is below a quarter of 2^mantissa_bits in size.
Nearest nearest(const Real& x, double factor, int bias = 0);

}  // namespace tw::llvm::math
