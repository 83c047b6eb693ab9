#include <bit>
#include <cmath>

#include "ir/scalar.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw {
namespace {

uint64_t divide(Op op, Scalar a, Scalar b) {
  const bool quotient = op == Op::FloorDiv || op == Op::TruncDiv;
  if (b.bits == 0) return 0;
  if (!is_signed_integer(a.dtype)) return quotient ? a.bits / b.bits : a.bits % b.bits;
  const int64_t x = a.as_int();
  const int64_t y = b.as_int();
  if (y == -1) return quotient ? 0 - a.bits : 0;  // The one case that can overflow.
  const auto whole = static_cast<uint64_t>(op == Op::FloorDiv || op == Op::FloorMod ? floor_div(x, y) : x / y);
  return quotient ? whole : a.bits - whole * b.bits;
}

bool less(Scalar a, Scalar b) { return is_signed_integer(a.dtype) ? a.as_int() < b.as_int() : a.bits < b.bits; }

uint64_t shift_right(Scalar a, uint64_t count) {
  if (is_signed_integer(a.dtype)) return static_cast<uint64_t>(a.as_int() >> (count < 64 ? count : 63));
  return count < 64 ? a.bits >> count : 0;
}

/// For integers and Bool. The caller drops the excess bits.
uint64_t on_integers(Op op, Scalar a, Scalar b) {
  // A negative count, zero-extended, is past the width too.
  const uint64_t count = b.bits;
  switch (op) {
    case Op::Add:
      return a.bits + b.bits;
    case Op::Sub:
      return a.bits - b.bits;
    case Op::Mul:
      return a.bits * b.bits;
    case Op::FloorDiv:
    case Op::FloorMod:
    case Op::TruncDiv:
    case Op::TruncMod:
      return divide(op, a, b);
    case Op::Min:
      return less(b, a) ? b.bits : a.bits;
    case Op::Max:
      return less(a, b) ? b.bits : a.bits;
    case Op::Neg:
      return 0 - a.bits;
    case Op::Abs:
      return less(a, {a.dtype, 0}) ? 0 - a.bits : a.bits;
    case Op::Eq:
      return a.bits == b.bits ? 1 : 0;
    case Op::Ne:
      return a.bits != b.bits ? 1 : 0;
    case Op::Lt:
      return less(a, b) ? 1 : 0;
    case Op::Le:
      return less(b, a) ? 0 : 1;
    case Op::And:
    case Op::BitAnd:
      return a.bits & b.bits;
    case Op::Or:
    case Op::BitOr:
      return a.bits | b.bits;
    case Op::BitXor:
      return a.bits ^ b.bits;
    case Op::Freeze:
      return a.bits;
    case Op::Not:
    case Op::BitNot:
      return ~a.bits;
    case Op::Shl:
      return count < 64 ? a.bits << count : 0;
    case Op::Shr:
      return shift_right(a, count);
    case Op::Popcount:
      return static_cast<uint64_t>(std::popcount(a.bits));
    case Op::CountLeadingZeros:
      return static_cast<uint64_t>(std::countl_zero(a.bits) - (64 - bits(a.dtype)));
    default:
      internal_error(fmt::format("'{}' is not defined on {}", info(op).name, name_of(a.dtype)));
  }
}

uint64_t dp4a(uint64_t a, uint64_t b, uint64_t sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<uint64_t>(int64_t{static_cast<int8_t>(a >> shift)} * static_cast<int8_t>(b >> shift));
  }
  return sum;
}

bool test_floats(Op op, double a, double b) {
  switch (op) {
    case Op::Eq:
      return a == b;
    case Op::Ne:
      return a != b;
    case Op::Lt:
      return a < b;
    case Op::Le:
      return a <= b;
    case Op::IsNan:
      return std::isnan(a);
    case Op::IsInf:
      return std::isinf(a);
    case Op::IsFinite:
      return std::isfinite(a);
    default:
      internal_error(fmt::format("'{}' is not defined on floats", info(op).name));
  }
}

/// Skips NaN, and puts -0 below +0.
double smaller(double a, double b) { return std::isnan(a) || b < a || (b == a && std::signbit(b)) ? b : a; }

/// Rounding this to F32 gives the correctly rounded F32 result of the four basic operations and the square root.
double on_doubles(Op op, double a, double b) {
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return a / b;
    case Op::Min:
      return smaller(a, b);
    case Op::Max:
      return -smaller(-a, -b);
    case Op::Neg:
      return -a;
    case Op::Abs:
      return std::fabs(a);
    case Op::Exp:
      return std::exp(a);
    case Op::Exp2:
      return std::exp2(a);
    case Op::Exp10:
      return std::pow(10.0, a);
    case Op::Expm1:
      return std::expm1(a);
    case Op::Log:
      return std::log(a);
    case Op::Log2:
      return std::log2(a);
    case Op::Log10:
      return std::log10(a);
    case Op::Log1p:
      return std::log1p(a);
    case Op::Sqrt:
      return std::sqrt(a);
    case Op::Rsqrt:
      return 1 / std::sqrt(a);
    case Op::Pow:
      return std::pow(a, b);
    case Op::Erf:
      return std::erf(a);
    case Op::Sin:
      return std::sin(a);
    case Op::Cos:
      return std::cos(a);
    case Op::Tan:
      return std::tan(a);
    case Op::Asin:
      return std::asin(a);
    case Op::Acos:
      return std::acos(a);
    case Op::Atan:
      return std::atan(a);
    case Op::Atan2:
      return std::atan2(a, b);
    case Op::Sinh:
      return std::sinh(a);
    case Op::Cosh:
      return std::cosh(a);
    case Op::Tanh:
      return std::tanh(a);
    case Op::Floor:
      return std::floor(a);
    case Op::Ceil:
      return std::ceil(a);
    case Op::Trunc:
      return std::trunc(a);
    case Op::Round:
      return std::nearbyint(a);
    case Op::Fmod:
      return std::fmod(a, b);
    case Op::CopySign:
      return std::copysign(a, b);
    default:
      internal_error(fmt::format("'{}' is not defined on floats", info(op).name));
  }
}

Scalar on_floats(Op op, DType result, std::span<const Scalar> operands) {
  const double a = operands[0].as_float();
  const double b = operands.size() > 1 ? operands[1].as_float() : 0;
  if (info(op).gives_bool) return {DType::Bool, test_floats(op, a, b) ? 1U : 0U};
  if (op == Op::Fma) {
    const double c = operands[2].as_float();
    if (result == DType::F64) return Scalar::of_float(result, std::fma(a, b, c));
    return Scalar::of_float(result, std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c)));
  }
  const double value = on_doubles(op, a, b);
  return Scalar::of_float(result, result == DType::F64 ? value : static_cast<float>(value));
}

}  // namespace

Scalar evaluate(Op op, DType result, std::span<const Scalar> operands) {
  ensure(op >= Op::Cast && static_cast<int>(operands.size()) == info(op).arity, "not an operation on scalars");
  if (op == Op::Cast) return convert(result, operands[0]);
  if (op == Op::Reinterpret) return from_bits(result, operands[0].bits);
  if (op == Op::Select) return operands[operands[0].bits != 0 ? 1 : 2];
  if (op == Op::Dp4a) return from_bits(result, dp4a(operands[0].bits, operands[1].bits, operands[2].bits));
  if (is_float(operands[0].dtype)) return on_floats(op, result, operands);
  return from_bits(result, on_integers(op, operands.front(), operands.back()));
}

}  // namespace tw
