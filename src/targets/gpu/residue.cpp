#include "targets/gpu/residue.h"

#include "transform/flatten.h"

namespace tw::gpu {
namespace {

bool keeps_low_bits(const Expr& value) { return is_integer(value->dtype) && bits(value->dtype) >= 8; }

/// An I32 that differs from `value` by a multiple of `modulus`.
Expr congruent(const Expr& value, int64_t modulus) {
  const auto operand = [&](size_t i) { return congruent(value->args[i], modulus); };
  if (const std::optional<int64_t> number = as_int(value)) return integer(*number & (modulus - 1));
  if (keeps_low_bits(value)) {
    if (value->op == Op::Add || value->op == Op::Sub || value->op == Op::Mul)
      return binary(value->op, operand(0), operand(1));
    if (value->op == Op::Neg) return 0 - operand(0);
    if (value->op == Op::Cast && keeps_low_bits(value->args[0])) return operand(0);
    const int64_t divisor = value->op == Op::FloorMod ? as_int(value->args[1]).value_or(0) : 0;
    if (divisor > 0 && divisor % modulus == 0) return operand(0);
  }
  return cast(DType::I32, value);
}

}  // namespace

Expr residue(const Expr& value, int64_t modulus, const Facts& facts) {
  return facts.simplify(congruent(facts.simplify(value), modulus) % modulus);
}

Expr misalignment(const Expr& place, int64_t width, const Facts& facts) {
  return residue(flat_offset(place->buffer, indices_of(place), facts), width, facts);
}

}  // namespace tw::gpu
