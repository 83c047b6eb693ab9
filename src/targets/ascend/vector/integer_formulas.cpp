#include <algorithm>
#include <bit>
#include <limits>

#include "ir/scalar.h"
#include "support/arithmetic.h"
#include "targets/ascend/vector/formulas.h"
#include "targets/ascend/vector/instruction.h"

namespace tw::ascend {
namespace {

/// Whole numbers up to this size are exact in F32.
constexpr int64_t kExactInFloat = int64_t{1} << 24;

bool stays_within(const Expr& expr, int64_t low, int64_t high, const Facts& facts) {
  const Interval range = facts.range(expr);
  return range.low >= low && range.high <= high;
}

bool is_exact_in_float(const Expr& expr, const Facts& facts) {
  return stays_within(expr, 1 - kExactInFloat, kExactInFloat - 1, facts);
}

bool fits_int32(const Expr& expr, const Facts& facts) { return stays_within(expr, INT32_MIN, INT32_MAX, facts); }

Expr shifted_left(const Expr& x, int64_t count) { return binary(Op::Shl, x, count); }
Expr shifted_right(const Expr& x, int64_t count) { return binary(Op::Shr, x, count); }
Expr low_bits(const Expr& x, int64_t count) { return binary(Op::BitAnd, x, (int64_t{1} << count) - 1); }

Expr with_operands(const Expr& expr, const std::function<Expr(const Expr&)>& convert) {
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(expr->op == Op::Select && args.empty() ? arg : convert(arg));
  return make(expr->op, std::move(args));
}

Expr in_int32(const Expr& expr) {
  return with_operands(expr, [](const Expr& arg) { return cast(DType::I32, arg); });
}

/// The low bits of the result depend only on the low bits of the operands.
bool wraps_alike(Op op) {
  constexpr Op kOps[] = {Op::Add, Op::Sub, Op::Mul, Op::Neg, Op::BitAnd, Op::BitOr, Op::BitXor, Op::BitNot, Op::Select};
  return std::ranges::count(kOps, op) != 0;
}

Expr low_word(const Expr& wide, const Facts& facts) {
  if (wide->op == Op::Load) {
    const Expr& element = wide->args[0];
    if (element->buffer->scope == Scope::Global || element->buffer->scope == Scope::Local) return {};
    return load(retyped(element, DType::I32), cast(DType::I32, wide->args[1]));
  }
  if (wide->op == Op::Cast) {
    const Expr& source = wide->args[0];
    return is_float(source->dtype) ? Expr() : cast(DType::I32, source);
  }
  const auto fits = [&](const Expr& arg) { return fits_int32(arg, facts); };
  const bool is_plain = wide->op >= Op::Select && wide->op <= Op::Abs;
  if (wraps_alike(wide->op) || (is_plain && fits(wide) && std::ranges::all_of(wide->args, fits))) return in_int32(wide);
  return {};
}

Expr integer_to_float(DType to, const Expr& x, const Facts& facts) {
  const DType from = x->dtype;
  if (bits(from) == 8) return cast(to, cast(DType::F16, x));
  if (from == DType::U16 || (from != DType::I32 && from != DType::I16 && fits_int32(x, facts))) {
    return cast(to, cast(DType::I32, x));
  }
  if (from == DType::U32 && to != DType::BF16) {
    const auto part = [](const Expr& half) { return cast(DType::F32, cast(DType::I32, half)); };
    return cast(to, part(shifted_right(x, 16)) * real(65536) + part(low_bits(x, 16)));
  }
  if (to == DType::F32 || from == DType::U32 || from == DType::U64) return {};
  if (to == DType::F16 || is_exact_in_float(x, facts)) return cast(to, cast(DType::F32, x));
  if (from != DType::I32) return {};
  // Rounding twice would be wrong at ties, so a large number's low bits first become one sticky bit.
  const Expr sticky = binary(Op::BitAnd, binary(Op::BitOr, x, low_bits(x, 8) + 255), -256);
  const Expr plain = cast(DType::F32, x);
  return cast(to, select(lt(make(Op::Abs, {plain}), real(kExactInFloat)), plain, cast(DType::F32, sticky)));
}

Expr float_to_integer(DType to, const Expr& x) {
  if (x->dtype != DType::F32) return cast(to, cast(DType::F32, x));
  if (bits(to) == 8) return cast(to, cast(DType::F16, cast(DType::I16, x)));
  return to == DType::U16 ? cast(to, minimum(maximum(cast(DType::I32, x), 0), 65535)) : Expr();
}

Expr between_integers(DType to, const Expr& x, const Facts& facts) {
  const DType from = x->dtype;
  if (bits(to) == bits(from)) return reinterpret(to, x);
  if (from == DType::U32 && bits(to) == 64) return {};
  if (from != DType::I32 && to != DType::I32) return cast(to, cast(DType::I32, x));
  if (bits(from) == 64) return low_word(x, facts);
  if (from == DType::U16) return low_bits(cast(to, reinterpret(DType::I16, x)), 16);
  if (to == DType::I32) return cast(to, cast(bits(from) == 8 ? DType::F16 : DType::F32, x));
  if (to == DType::U64) return reinterpret(to, cast(DType::I64, x));
  if (to == DType::U16) return reinterpret(to, cast(DType::I16, x));
  const int spare = 32 - bits(to);
  Expr wrapped = to == DType::U8 ? low_bits(x, 8) : shifted_right(shifted_left(x, spare), spare);
  if (stays_within(x, lowest(to).as_int(), highest(to).as_int(), facts)) wrapped = x;
  const Expr exact = cast(DType::F32, wrapped);
  return cast(to, to == DType::I16 ? exact : cast(DType::F16, exact));
}

Expr compare_int32(const Expr& expr, const Facts& facts) {
  const Expr& a = expr->args[0];
  const Expr& b = expr->args[1];
  if (expr->op == Op::Ne) return negation(eq(a, b));
  // Rounding the other side cannot carry it past a number that is exact.
  if (is_exact_in_float(a, facts) || is_exact_in_float(b, facts)) {
    return make(expr->op, {cast(DType::F32, a), cast(DType::F32, b)});
  }
  return expr->op == Op::Le ? eq(minimum(a, b), a) : negation(eq(minimum(a, b), b));
}

/// Off by up to one part in 2^22: the hardware's division is not correctly rounded, and neither is a reciprocal.
Expr rough_quotient(const Expr& a, const Expr& b) {
  const int64_t divisor = as_int(b).value_or(0);
  return divisor != 0 ? a * real(1.0 / static_cast<double>(divisor)) : make(Op::Div, {a, cast(DType::F32, b)});
}

/// For these, a rough quotient is within a quarter of the true one.
bool is_small_dividend(const Expr& a, const Facts& facts) { return stays_within(a, -(1 << 20), 1 << 20, facts); }

/// `a / b` as an I32 and an F32 between -1 and 1. The latter is rough, but its sign is right.
std::pair<Expr, Expr> whole_and_fraction(const Expr& a, const Expr& b, const Facts& facts) {
  const auto nearest = [&](const Expr& x) {
    return cast(DType::I32, make(Op::Round, {rough_quotient(cast(DType::F32, x), b)}));
  };
  Expr whole = nearest(a);
  if (!is_small_dividend(a, facts)) whole = whole + nearest(a - whole * b);
  return {whole, rough_quotient(cast(DType::F32, a - whole * b), b)};
}

Expr divide_down(const Expr& a, const Expr& b, const Facts& facts) {
  const int64_t divisor = as_int(b).value_or(0);
  if (is_power_of_two(divisor)) return shifted_right(a, std::countr_zero(static_cast<uint64_t>(divisor)));
  if (a->dtype != DType::I32) return {};
  const auto floor_of = [](const Expr& x) { return cast(DType::I32, make(Op::Floor, {x})); };
  if (is_small_dividend(a, facts) && facts.proves(le(0, b))) {
    // The half keeps the quotient further from a whole number than its error.
    return floor_of(rough_quotient(cast(DType::F32, a) + real(0.5), b));
  }
  const auto [whole, fraction] = whole_and_fraction(a, b, facts);
  return whole + floor_of(fraction);
}

Expr divide_toward_zero(const Expr& a, const Expr& b, const Facts& facts) {
  if (facts.proves(both(le(0, a), le(0, b)))) return a / b;
  const auto [whole, fraction] = whole_and_fraction(a, b, facts);
  const Expr is_negative = lt(cast(DType::F32, a) * cast(DType::F32, b), real(0));
  return whole + cast(DType::I32, select(is_negative, make(Op::Ceil, {fraction}), make(Op::Floor, {fraction})));
}

Expr word_formula(const Expr& expr, const Facts& facts) {
  const Expr& a = expr->args[0];
  const Expr& b = expr->args.back();
  switch (expr->op) {
    case Op::Neg:
      return a * -1;
    case Op::Abs:
      return maximum(a, a * -1);
    case Op::BitXor:
      return binary(Op::BitOr, a, b) - binary(Op::BitAnd, a, b);
    case Op::FloorDiv:
      return divide_down(a, b, facts);
    case Op::FloorMod:
      return a - a / b * b;
    case Op::TruncDiv:
      return divide_toward_zero(a, b, facts);
    case Op::TruncMod:
      return a - binary(Op::TruncDiv, a, b) * b;
    case Op::Ne:
    case Op::Lt:
    case Op::Le:
      return compare_int32(expr, facts);
    default:
      return {};
  }
}

Expr unsigned_word_formula(const Expr& expr, const Facts& facts) {
  const Op op = expr->op;
  if (wraps_alike(op) || op == Op::Eq || op == Op::Ne) return cast(expr->dtype, in_int32(expr));
  if (op == Op::Abs) return expr->args[0];
  if (op == Op::FloorDiv || op == Op::TruncDiv) return divide_down(expr->args[0], expr->args[1], facts);
  if (op == Op::FloorMod || op == Op::TruncMod) return expr->args[0] - expr->args[0] / expr->args[1] * expr->args[1];
  if (op != Op::Lt && op != Op::Le && op != Op::Min && op != Op::Max) return {};
  // With the top bit flipped, they are in the order of signed numbers.
  const Expr flipped = with_operands(expr, [](const Expr& arg) { return cast(DType::I32, arg) + INT32_MIN; });
  return expr->dtype == DType::Bool ? flipped : cast(DType::U32, flipped + INT32_MIN);
}

}  // namespace

std::string_view cast_mode(DType to, DType from, Op rounding) {
  using enum DType;
  const auto is = [](DType dtype, std::initializer_list<DType> choices) {
    return std::ranges::count(choices, dtype) != 0;
  };
  if ((to == F32 && is(from, {F16, BF16, I16})) || (to == F16 && is(from, {I8, U8})) || (to == I64 && from == I32)) {
    return "CAST_NONE";
  }
  if ((from == F32 && is(to, {F16, BF16})) || (to == F32 && is(from, {I32, I64})) || (to == F16 && from == I16)) {
    return "CAST_RINT";
  }
  if ((from == F32 && is(to, {F32, I16, I32, I64})) || (from == F16 && is(to, {I8, U8, I16, I32})) ||
      (from == BF16 && to == I32)) {
    if (rounding == Op::Round || rounding == Op::Floor) return rounding == Op::Round ? "CAST_RINT" : "CAST_FLOOR";
    return rounding == Op::Ceil ? "CAST_CEIL" : "CAST_TRUNC";
  }
  return {};
}

Expr cast_formula(const Expr& expr, const Facts& facts) {
  const DType to = expr->dtype;
  const Expr& x = expr->args[0];
  if (to == DType::Bool) return ne(x, constant({x->dtype, 0}));
  if (x->dtype == DType::Bool) {
    const DType chosen = to == DType::F16 || bits(to) == 8 ? DType::F16 : DType::F32;
    return cast(to, select(x, real(1, chosen), real(0, chosen)));
  }
  if (is_float(x->dtype)) return is_float(to) ? cast(to, cast(DType::F32, x)) : float_to_integer(to, x);
  return is_float(to) ? integer_to_float(to, x, facts) : between_integers(to, x, facts);
}

Expr condition_formula(const Expr& expr, const Facts& facts) {
  const Expr& a = expr->args[0];
  const Expr& b = expr->args.back();
  const auto infinity = [&] { return real(std::numeric_limits<double>::infinity(), a->dtype); };
  switch (expr->op) {
    case Op::Load:
      if (!in_unified(a->buffer)) return {};
      return cast(DType::Bool, load(retyped(a, DType::U8), cast(DType::U8, b)));
    case Op::Cast:
    case Op::Reinterpret:
      return ne(a, constant({a->dtype, 0}));
    case Op::Freeze:
      return a;
    case Op::Select:
      return either(both(a, expr->args[1]), both(negation(a), b));
    case Op::IsNan:
      return negation(eq(a, a));
    case Op::IsInf:
      return eq(make(Op::Abs, {a}), infinity());
    case Op::IsFinite:
      return lt(make(Op::Abs, {a}), infinity());
    case Op::BitAnd:
    case Op::Min:
      return both(a, b);
    case Op::BitOr:
    case Op::Max:
      return either(a, b);
    case Op::BitNot:
      return negation(a);
    case Op::BitXor:
      return both(either(a, b), negation(both(a, b)));
    default:
      if (b->dtype == DType::Bool || bits(b->dtype) == 8) {
        return with_operands(expr, [](const Expr& arg) { return cast(DType::F16, arg); });
      }
      return is_float(b->dtype) ? widened(expr) : integer_formula(expr, facts);
  }
}

Expr narrowed_comparison(const Expr& expr, size_t scalar_side, const Facts& facts) {
  const Expr& scalar = expr->args[scalar_side];
  if (scalar->dtype != DType::I64 || !fits_int32(expr->args[1 - scalar_side], facts)) return {};
  // A scalar beyond int32 compares with each element as it does with zero.
  std::vector<Expr> with_zero(2, integer(0, DType::I64));
  with_zero[scalar_side] = scalar;
  const Expr fits = facts.simplify(both(le(INT32_MIN, scalar), le(scalar, INT32_MAX)));
  return select(fits, in_int32(expr), make(expr->op, std::move(with_zero)));
}

Expr integer_formula(const Expr& expr, const Facts& facts) {
  const DType operands = expr->args.back()->dtype;
  if (operands == DType::I32) return word_formula(expr, facts);
  if (operands == DType::U32) return unsigned_word_formula(expr, facts);
  if (expr->op == Op::CountLeadingZeros || expr->op == Op::Popcount) return {};
  if (bits(operands) == 64) {
    const auto fits = [&](const Expr& part) { return fits_int32(part, facts); };
    if (!fits(expr) || !std::ranges::all_of(expr->args, fits)) return {};
  }
  return cast(expr->dtype, in_int32(expr));
}

}  // namespace tw::ascend
