#include "frontend/npu/rounding.h"

#include <algorithm>
#include <array>

#include "support/join.h"

namespace tw::frontend {
namespace {

enum class Rounding : uint8_t { None, Even, Floor, Ceil, Away, Trunc, Odd };

constexpr auto kRoundings = std::to_array<std::string_view>(
    {"CAST_NONE", "CAST_RINT", "CAST_FLOOR", "CAST_CEIL", "CAST_ROUND", "CAST_TRUNC", "CAST_ODD"});

Expr magnitude(const Expr& x) { return make(Op::Abs, {x}); }

Expr to_whole_number(const Expr& x, Rounding rounding) {
  if (rounding == Rounding::Floor) return make(Op::Floor, {x});
  if (rounding == Rounding::Ceil) return make(Op::Ceil, {x});
  if (rounding == Rounding::None || rounding == Rounding::Even) return make(Op::Round, {x});
  Expr whole = make(Op::Trunc, {x});
  if (rounding == Rounding::Trunc) return whole;
  const Expr one = real(1, x->dtype);
  const Expr further = select(lt(x, real(0, x->dtype)), whole - one, whole + one);
  return select(le(real(0.5, x->dtype), magnitude(x - whole)), further, whole);
}

/// Corrects the nearest value by one step of its bits. `x` is of a type that holds every finite result exactly.
Expr to_neighbour(DType dtype, const Expr& x, Rounding rounding) {
  const DType word = bits(dtype) == 16 ? DType::U16 : DType::U32;
  const auto size_of = [&](const Expr& pattern) { return cast(x->dtype, magnitude(reinterpret(dtype, pattern))); };
  const Expr nearest = reinterpret(word, cast(dtype, x));
  const Expr inward = nearest - cast(word, lt(magnitude(x), size_of(nearest)));
  const Expr inexact = cast(word, lt(size_of(inward), magnitude(x)));
  const Expr outward = inward + inexact;
  const Expr negative = lt(x, cast(x->dtype, integer(0)));
  Expr result = inward;
  if (rounding == Rounding::Floor) result = select(negative, outward, inward);
  if (rounding == Rounding::Ceil) result = select(negative, inward, outward);
  if (rounding == Rounding::Odd) result = make(Op::BitOr, {inward, inexact});
  if (rounding == Rounding::Away) {
    result = select(eq(magnitude(x) - size_of(inward), size_of(outward) - magnitude(x)), outward, nearest);
  }
  return reinterpret(dtype, result);
}

}  // namespace

Expr rounded_cast(const Builder& builder, DType dtype, const Expr& value, const std::string& mode) {
  const auto found = std::ranges::find(kRoundings, mode);
  if (found == kRoundings.end()) {
    builder.fail("T.tile.cast: the mode must be one of {}, but got '{}'", join(kRoundings, ", ", std::identity()),
                 mode);
  }
  const auto rounding = static_cast<Rounding>(found - kRoundings.begin());
  const DType from = value->dtype;
  const auto unsupported = [&] {
    builder.fail("T.tile.cast cannot round {} to {} by {}; use CAST_RINT", name_of(from), name_of(dtype), mode);
  };
  if (is_float(from) && (is_integer(dtype) || (dtype == from && rounding != Rounding::None))) {
    if (rounding == Rounding::Odd) unsupported();
    return cast(dtype, is_integer(dtype) && rounding == Rounding::Trunc ? value : to_whole_number(value, rounding));
  }
  const bool exact = !is_float(dtype) || bits(from) < bits(dtype);
  if (exact || rounding == Rounding::None || rounding == Rounding::Even) return cast(dtype, value);
  if (bits(from) == 64 || bits(dtype) < 16) unsupported();
  return to_neighbour(dtype, cast(is_float(from) ? DType::F32 : DType::I64, value), rounding);
}

}  // namespace tw::frontend
