#include "sim/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace tw::sim {
namespace {

float as_f32(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
uint64_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
int64_t as_signed(uint64_t bits) { return static_cast<int64_t>(bits); }

/// The F32 bits of every value of a narrow float type, so that the hot conversion is one load.
template <DType Narrow>
uint64_t widened(uint64_t narrow) {
  static const std::vector<uint32_t> table = [] {
    std::vector<uint32_t> values(size_t{1} << bits(Narrow));
    for (size_t i = 0; i < values.size(); ++i) {
      const Scalar value{Narrow, i};
      values[i] = static_cast<uint32_t>(evaluate(Op::Cast, DType::F32, {&value, 1}).bits);
    }
    return values;
  }();
  return table[narrow];
}

uint64_t cast_bits(const Format& from, const Format& to, uint64_t bits) {
  if (from.dtype == to.dtype) return bits;
  if (to.dtype == DType::F32 && from.dtype == DType::F16) return widened<DType::F16>(bits);
  if (to.dtype == DType::F32 && from.dtype == DType::BF16) return widened<DType::BF16>(bits);
  const Scalar value = from.scalar(bits);
  return to.wrap(evaluate(Op::Cast, to.dtype, {&value, 1}).bits);
}

/// One operation over a warp. `evaluate` defines it; the other routes are shortcuts for the hot cases.
class Computation {
 public:
  Computation(const Operation& operation, const std::array<const Lanes*, 3>& operands, LaneMask active, Lanes& result)
      : operation_(operation), a_(*operands[0]), b_(*operands[1]), c_(*operands[2]), active_(active), result_(result) {}

  void run() {
    track_undefined();
    if (on_any_type()) return;
    if (operation_.operand.whole && operation_.operand.dtype != DType::U64 && on_integers()) return;
    if (operation_.operand.dtype == DType::F32 && on_floats()) return;
    for_each_lane(active_, [&](int lane) { by_definition(lane); });
  }

 private:
  void track_undefined() {
    LaneMask undefined = a_.undefined | b_.undefined | c_.undefined;
    if (undefined != 0) {
      // An operand that does not decide the result does not taint it.
      const LaneMask first = a_.nonzero();
      if (operation_.op == Op::Select) undefined = a_.undefined | (first & b_.undefined) | (~first & c_.undefined);
      if (operation_.op == Op::Freeze) undefined = 0;
      if (operation_.op == Op::And) undefined &= (a_.undefined | first) & (b_.undefined | b_.nonzero());
      if (operation_.op == Op::Or) undefined &= (a_.undefined | ~first) & (b_.undefined | ~b_.nonzero());
      for (const Lanes* operand : {&c_, &b_, &a_}) {
        if ((operand->undefined & undefined & active_) != 0) result_.origin = operand->origin;
      }
    }
    result_.undefined = undefined;
  }

  void by_definition(int lane) {
    const Format& format = operation_.operand;
    const std::array values{format.scalar(a_.bits[lane]), format.scalar(b_.bits[lane]), format.scalar(c_.bits[lane])};
    const Scalar value = evaluate(operation_.op, operation_.result.dtype, std::span(values).first(operation_.arity));
    result_.bits[lane] = operation_.result.wrap(value.bits);
  }

  template <class Function>
  bool each(const Function& function) {
    const Format format = operation_.result;
    const uint64_t* __restrict a = a_.bits.data();
    const uint64_t* __restrict b = b_.bits.data();
    uint64_t* __restrict result = result_.bits.data();
    for (int lane = 0; lane < kLanes; ++lane) result[lane] = format.wrap(function(a[lane], b[lane]));
    return true;
  }

  template <class Condition, class Function>
  bool each_where(const Condition& holds, const Function& function) {
    for_each_lane(active_, [&](int lane) {
      if (holds(a_.bits[lane], b_.bits[lane])) {
        result_.bits[lane] = operation_.result.wrap(function(a_.bits[lane], b_.bits[lane]));
      } else {
        by_definition(lane);
      }
    });
    return true;
  }

  bool on_any_type() {
    if (operation_.op == Op::Select) {
      for (int lane = 0; lane < kLanes; ++lane) result_.bits[lane] = a_.bits[lane] != 0 ? b_.bits[lane] : c_.bits[lane];
      return true;
    }
    if (operation_.op != Op::Cast) return false;
    if (operation_.operand.whole && is_integer(operation_.result.dtype)) {
      return each([](uint64_t a, uint64_t) { return a; });
    }
    for_each_lane(active_, [&](int lane) {
      result_.bits[lane] = cast_bits(operation_.operand, operation_.result, a_.bits[lane]);
    });
    return true;
  }

  bool on_integers() {
    const auto small = [](uint64_t a, uint64_t b) { return b != 0 && (a | b) >> 32 == 0; };
    const auto shifts = [width = static_cast<uint64_t>(operation_.operand.width)](uint64_t, uint64_t b) {
      return b < width;
    };
    switch (operation_.op) {
      case Op::Add:
        return each(std::plus<>());
      case Op::Sub:
        return each(std::minus<>());
      case Op::Mul:
        return each(std::multiplies<>());
      case Op::And:
      case Op::BitAnd:
        return each(std::bit_and<>());
      case Op::Or:
      case Op::BitOr:
        return each(std::bit_or<>());
      case Op::BitXor:
        return each(std::bit_xor<>());
      case Op::Not:
        return each([](uint64_t a, uint64_t) { return a ^ 1; });
      case Op::Eq:
        return each(std::equal_to<>());
      case Op::Ne:
        return each(std::not_equal_to<>());
      case Op::Lt:
        return each([](uint64_t a, uint64_t b) { return as_signed(a) < as_signed(b); });
      case Op::Le:
        return each([](uint64_t a, uint64_t b) { return as_signed(a) <= as_signed(b); });
      case Op::Min:
        return each([](uint64_t a, uint64_t b) { return as_signed(a) < as_signed(b) ? a : b; });
      case Op::Max:
        return each([](uint64_t a, uint64_t b) { return as_signed(a) < as_signed(b) ? b : a; });
      case Op::FloorDiv:
      case Op::TruncDiv:
        return each_where(small, std::divides<uint32_t>());
      case Op::FloorMod:
      case Op::TruncMod:
        return each_where(small, std::modulus<uint32_t>());
      case Op::Shl:
        return each_where(shifts, [](uint64_t a, uint64_t b) { return a << b; });
      case Op::Shr:
        return each_where(shifts, [](uint64_t a, uint64_t b) { return as_signed(a) >> b; });
      default:
        return false;
    }
  }

  bool on_floats() {
    switch (operation_.op) {
      case Op::Add:
        return each([](uint64_t a, uint64_t b) { return bits_of(as_f32(a) + as_f32(b)); });
      case Op::Sub:
        return each([](uint64_t a, uint64_t b) { return bits_of(as_f32(a) - as_f32(b)); });
      case Op::Mul:
        return each([](uint64_t a, uint64_t b) { return bits_of(as_f32(a) * as_f32(b)); });
      case Op::Fma:
        for_each_lane(active_, [&](int lane) {
          result_.bits[lane] = bits_of(std::fma(as_f32(a_.bits[lane]), as_f32(b_.bits[lane]), as_f32(c_.bits[lane])));
        });
        return true;
      default:
        return false;
    }
  }

  const Operation& operation_;
  const Lanes& a_;
  const Lanes& b_;
  const Lanes& c_;
  LaneMask active_;
  Lanes& result_;
};

}  // namespace

void compute(const Operation& operation, const std::array<const Lanes*, 3>& operands, LaneMask active, Lanes& result) {
  Computation(operation, operands, active, result).run();
}

Element convert(const Format& from, const Format& to, Element value) {
  return {cast_bits(from, to, value.bits), value.undefined};
}

Element combine(Op op, const Format& format, Element a, Element b) {
  const std::array values{format.scalar(a.bits), format.scalar(b.bits)};
  return {format.wrap(evaluate(op, format.dtype, values).bits), std::max(a.undefined, b.undefined)};
}

double to_double(const Format& format, uint64_t bits) {
  if (format.dtype == DType::F32) return as_f32(bits);
  if (format.dtype == DType::F16) return as_f32(widened<DType::F16>(bits));
  if (format.dtype == DType::BF16) return as_f32(widened<DType::BF16>(bits));
  if (format.whole) return format.sign != 0 ? static_cast<double>(as_signed(bits)) : static_cast<double>(bits);
  return format.scalar(bits).as_float();
}

uint64_t from_double(const Format& format, double value) {
  return format.dtype == DType::F32 ? bits_of(static_cast<float>(value)) : Scalar::of_float(format.dtype, value).bits;
}

double to_factor(const Format& format, uint64_t bits) {
  constexpr uint64_t kIgnoredBits = 0x1FFF;
  return format.dtype == DType::TF32 ? as_f32(bits & ~kIgnoredBits) : to_double(format, bits);
}

}  // namespace tw::sim
