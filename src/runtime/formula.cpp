#include "runtime/formula.h"

#include <algorithm>
#include <limits>

#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

using Kind = Formula::Kind;

int64_t read_slot(DType dtype, uint64_t slot) {
  const int spare = is_signed_integer(dtype) ? 64 - bits(dtype) : 0;
  return static_cast<int64_t>(slot << spare) >> spare;
}

std::optional<int64_t> apply(Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  const auto unless = [&](bool overflowed) { return overflowed ? std::nullopt : std::optional(result); };
  const bool divides = kind >= Kind::FloorDiv && kind <= Kind::TruncMod;
  if (divides && (b == 0 || a == std::numeric_limits<int64_t>::min())) return std::nullopt;
  switch (kind) {
    case Kind::Add:
      return unless(__builtin_add_overflow(a, b, &result));
    case Kind::Sub:
      return unless(__builtin_sub_overflow(a, b, &result));
    case Kind::Mul:
      return unless(__builtin_mul_overflow(a, b, &result));
    case Kind::FloorDiv:
      return floor_div(a, b);
    case Kind::FloorMod:
      // The quotient times `b` may overflow.
      return a % b + (a / b - floor_div(a, b)) * b;
    case Kind::TruncDiv:
      return a / b;
    case Kind::TruncMod:
      return a % b;
    case Kind::Min:
      return std::min(a, b);
    case Kind::Max:
      return std::max(a, b);
    case Kind::Equal:
      return a == b;
    case Kind::Less:
      return a < b;
    case Kind::BitAnd:
      return a & b;
    case Kind::BitOr:
      return a | b;
    case Kind::BitXor:
      return a ^ b;
    case Kind::ShiftLeft:
      return unless(b < 0 || b > 62 || __builtin_mul_overflow(a, int64_t{1} << b, &result));
    case Kind::ShiftRight:
      return a >> (b < 0 || b > 63 ? 63 : b);
    default:
      internal_error("not a formula of two operands");
  }
}

std::optional<int64_t> unchecked_value(const Formula& formula, std::span<const uint64_t> slots) {
  if (formula.kind == Kind::Slot) return read_slot(formula.dtype, slots[formula.value]);
  const auto first = formula.operands[0].try_evaluate(slots);
  if (!first || formula.kind == Kind::Cast) return first;
  if (formula.kind == Kind::Select) return formula.operands[*first != 0 ? 1 : 2].try_evaluate(slots);
  const auto second = formula.operands[1].try_evaluate(slots);
  return second ? apply(formula.kind, *first, *second) : std::nullopt;
}

}  // namespace

bool fits(DType dtype, int64_t value) {
  const int width = dtype == DType::Bool ? 1 : bits(dtype);
  if (is_signed_integer(dtype)) return value >> (width - 1) == value >> 63;
  return value >> std::min(width, 63) == 0;
}

std::optional<int64_t> Formula::try_evaluate(std::span<const uint64_t> slots) const {
  if (kind == Kind::Constant) return value;
  const auto result = unchecked_value(*this, slots);
  return result && fits(dtype, *result) ? result : std::nullopt;
}

int64_t Formula::evaluate(std::span<const uint64_t> slots) const {
  // Most sizes of most calls are constants, and the way through an optional costs them several times as much.
  if (kind == Kind::Constant) return value;
  if (const auto result = try_evaluate(slots)) return *result;
  throw ArgumentError(fmt::format("with these arguments the size {} overflows its type or divides by zero", text));
}

bool Formula::reads(size_t slot) const {
  if (kind == Kind::Slot) return static_cast<size_t>(value) == slot;
  return std::ranges::any_of(operands, [&](const Formula& operand) { return operand.reads(slot); });
}

bool Formula::is_linear_in(size_t slot) const {
  if (kind == Kind::Slot || !reads(slot)) return true;
  const bool keeps_degree = kind == Kind::Cast || kind == Kind::Add || kind == Kind::Sub ||
                            (kind == Kind::Mul && operands[0].reads(slot) != operands[1].reads(slot));
  return keeps_degree &&
         std::ranges::all_of(operands, [&](const Formula& operand) { return operand.is_linear_in(slot); });
}

}  // namespace tw::runtime
