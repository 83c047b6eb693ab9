#include "ascend_host/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ascend_host/machine.h"

namespace ascend_host {
namespace {

using AscendC::RoundMode;

struct FloatFormat {
  int fraction_bits;
  int exponent_bits;
};

FloatFormat format_of(Type type) {
  return type == Type::Half ? FloatFormat{10, 5} : type == Type::Bfloat16 ? FloatFormat{7, 8} : FloatFormat{23, 8};
}

bool is_signed(Type type) { return static_cast<int>(type) % 2 == 0; }

int64_t extend(Type type, uint64_t bits) {
  const int spare = 64 - 8 * bytes_of(type);
  return is_signed(type) ? static_cast<int64_t>(bits << spare) >> spare : static_cast<int64_t>(bits << spare >> spare);
}

/// The magnitude divided by two to the `shift`, and rounded.
uint64_t shift_rounding(uint64_t magnitude, int shift, bool is_negative, RoundMode mode) {
  if (shift <= 0) return magnitude << -shift;
  if (shift > 63) return shift_rounding(magnitude != 0, 2, is_negative, mode);
  const uint64_t whole = magnitude >> shift, rest = magnitude - (whole << shift), tie = uint64_t{1} << (shift - 1);
  switch (mode) {
    case RoundMode::CAST_TRUNC:
      return whole;
    case RoundMode::CAST_FLOOR:
      return whole + (rest != 0 && is_negative);
    case RoundMode::CAST_CEIL:
      return whole + (rest != 0 && !is_negative);
    case RoundMode::CAST_ROUND:
      return whole + (rest >= tie);
    case RoundMode::CAST_ODD:
      return whole | (rest != 0);
    default:
      return whole + (rest > tie || (rest == tie && whole % 2 == 1));
  }
}

/// The bits nearest to the magnitude times two to the `exponent`.
uint64_t pack(Type type, bool is_negative, uint64_t magnitude, int exponent, RoundMode mode) {
  const auto [fraction_bits, exponent_bits] = format_of(type);
  const uint64_t sign = uint64_t{is_negative} << (fraction_bits + exponent_bits);
  if (magnitude == 0) return sign;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int leading = std::max(exponent + static_cast<int>(std::bit_width(magnitude)) - 1, 1 - bias);
  // The leading one, and a carry out of the fraction, add to the exponent's field.
  const uint64_t bits = (static_cast<uint64_t>(leading + bias - 1) << fraction_bits) +
                        shift_rounding(magnitude, leading - fraction_bits - exponent, is_negative, mode);
  const uint64_t infinity = ((uint64_t{1} << exponent_bits) - 1) << fraction_bits;
  if (bits < infinity) return sign | bits;
  const bool stays_finite = mode == RoundMode::CAST_TRUNC || mode == RoundMode::CAST_ODD ||
                            mode == (is_negative ? RoundMode::CAST_CEIL : RoundMode::CAST_FLOOR);
  return sign | (infinity - stays_finite);
}

uint64_t encode_rounding(Type type, double value, RoundMode mode) {
  const auto [fraction_bits, exponent_bits] = format_of(type);
  if (std::isnan(value)) return (uint64_t{1} << (fraction_bits + exponent_bits)) - 1;
  const auto bits = std::bit_cast<uint64_t>(value);
  const int field = static_cast<int>(bits >> 52) & 0x7ff;
  const uint64_t magnitude = (bits << 12 >> 12) | uint64_t{field != 0} << 52;
  return pack(type, std::signbit(value), magnitude, field - 1075, std::isinf(value) ? RoundMode::CAST_RINT : mode);
}

double to_whole(double value, RoundMode mode) {
  if (mode == RoundMode::CAST_FLOOR) return std::floor(value);
  if (mode == RoundMode::CAST_CEIL) return std::ceil(value);
  if (mode == RoundMode::CAST_ROUND) return std::round(value);
  return mode == RoundMode::CAST_TRUNC ? std::trunc(value) : std::nearbyint(value);
}

uint64_t saturate(Type type, int64_t value) {
  const int64_t most = INT64_MAX >> (64 - 8 * bytes_of(type) - !is_signed(type));
  return std::clamp(value, is_signed(type) ? -most - 1 : 0, most);
}

/// Rsqrt and Reciprocal are not accurate to 1e-4, and results that count on more should show it.
double approximate(double value) { return std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> 42 << 42); }

int64_t apply_to_integers(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::Mul:
      return a * b;
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::ShiftLeft:
      return a << b;
    case Op::ShiftRight:
      return a >> b;
    default:
      return ~a;
  }
}

}  // namespace

const char* name_of(Type type) {
  constexpr const char* kNames[] = {"int8_t",  "uint8_t",  "int16_t", "uint16_t",   "int32_t", "uint32_t",
                                    "int64_t", "uint64_t", "half",    "bfloat16_t", "float",   "an unknown type"};
  return kNames[static_cast<int>(type)];
}

int bytes_of(Type type) { return is_integer(type) ? 1 << static_cast<int>(type) / 2 : type == Type::Float ? 4 : 2; }

uint64_t encode(Type type, double value) {
  if (type == Type::Float) return bits_of(static_cast<float>(value));
  return is_integer(type) ? static_cast<int64_t>(value) : encode_rounding(type, value, RoundMode::CAST_RINT);
}

double decode(Type type, uint64_t bits) {
  if (type == Type::Float) return from_bits<float>(bits);
  if (type == Type::Bfloat16) return from_bits<float>(bits << 16);
  if (is_integer(type)) return static_cast<double>(extend(type, bits));
  const uint64_t magnitude = bits & 0x7fff;
  const double value = magnitude >= 0x7c00 ? from_bits<float>(magnitude << 13 | 0x7f800000)
                       : magnitude < 0x400 ? static_cast<double>(magnitude) * 0x1p-24
                                           : from_bits<float>(magnitude << 13) * 0x1p112;
  return bits & 0x8000 ? -value : value;
}

double load_number(Type type, const uint8_t* bytes) { return decode(type, load_bits(bytes, bytes_of(type))); }

void store_number(Type type, double value, uint8_t* bytes) { store_bits(bytes, bytes_of(type), encode(type, value)); }

double rounded_to(Type type, double value) { return decode(type, encode(type, value)); }

uint64_t convert(Type to, Type from, uint64_t bits, RoundMode mode, float scale) {
  if (is_integer(from) && scale == 1) {
    const int64_t value = extend(from, bits);
    if (is_integer(to)) return saturate(to, value);
    return pack(to, value < 0, value < 0 ? -static_cast<uint64_t>(value) : value, 0, mode);
  }
  const double value = decode(from, bits) * scale;
  if (!is_integer(to)) return encode_rounding(to, to == from ? to_whole(value, mode) : value, mode);
  if (std::isnan(value)) return 0;
  const double whole = std::max(to_whole(value, mode), -0x1p63);
  return saturate(to, whole >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(whole));
}

double apply(Op op, Type type, double a, double b, double old) {
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Div:
      return a / b;
    case Op::Max:
      return std::isnan(a) || a > b ? a : b;
    case Op::Min:
      return std::isnan(a) || a < b ? a : b;
    case Op::LeakyRelu:
      return a < 0 ? a * b : a;
    case Op::MulAddDst:
      return rounded_to(type, a * b) + old;
    case Op::Exp:
      return std::exp(a);
    case Op::Ln:
      return std::log(a);
    case Op::Abs:
      return std::abs(a);
    case Op::Sqrt:
      return std::sqrt(a);
    case Op::Rsqrt:
      return approximate(1 / std::sqrt(a));
    case Op::Reciprocal:
      return approximate(1 / a);
    case Op::Relu:
      return a < 0 ? 0 : a;
    default:
      if (!is_integer(type)) return a * b;
      return decode(type, apply_to_integers(op, static_cast<int64_t>(a), static_cast<int64_t>(b)));
  }
}

}  // namespace ascend_host
