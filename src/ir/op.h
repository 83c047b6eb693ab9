#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "support/dtype.h"

namespace tw {

/// Operands of an operation share one type unless noted; conversions are explicit. Integers wrap.
enum class Op : uint8_t {
  Const,
  Var,
  /// An element of `buffer`: (indices..., mask). Nothing is accessed where the mask is false.
  /// As a value it is the element's address, typed U64.
  Place,
  /// (place, fallback): the element, or the fallback where the place's mask is false.
  Load,
  /// (base, stride): lane i is base + i * stride.
  Ramp,
  /// (scalar) in every lane.
  Broadcast,
  /// A call of the device function `name`.
  Extern,
  /// Float to float rounds to nearest even, saturating for 8 and 4 bits; float to integer truncates and
  /// saturates, with NaN giving 0; anything to Bool is `!= 0`.
  Cast,
  Reinterpret,
  /// (condition, a, b): only the chosen side is evaluated.
  Select,
  Add,
  Sub,
  Mul,
  /// Floats only.
  Div,
  /// Integers only. A zero divisor gives an unspecified value and never traps.
  FloorDiv,
  FloorMod,
  TruncDiv,
  TruncMod,
  /// These skip NaN.
  Min,
  Max,
  Neg,
  Abs,
  Fma,
  /// These give Bool.
  Eq,
  Ne,
  Lt,
  Le,
  IsNan,
  IsInf,
  IsFinite,
  /// Bool only. `And` and `Or` evaluate their second operand only if it decides.
  And,
  Or,
  Not,
  /// Its operand, which counts as defined even if it comes from unwritten memory. For a choice between two ways to the
  /// same result.
  Freeze,
  BitAnd,
  BitOr,
  BitXor,
  BitNot,
  /// A count outside [0, bits) shifts everything out. `Shr` is arithmetic on signed types.
  Shl,
  Shr,
  Popcount,
  CountLeadingZeros,
  /// (a, b, c), all I32: c plus the products of the four signed bytes of a with those of b.
  Dp4a,
  Exp,
  Exp2,
  Exp10,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sqrt,
  Rsqrt,
  Pow,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Atan2,
  Sinh,
  Cosh,
  Tanh,
  Floor,
  Ceil,
  Trunc,
  Round,
  Fmod,
  CopySign,
};

/// A value of any element type, as its bits, zero-extended.
struct Scalar {
  DType dtype = DType::I32;
  uint64_t bits = 0;

  /// These convert as `Op::Cast` does.
  static Scalar of_int(DType dtype, int64_t value);
  static Scalar of_float(DType dtype, double value);
  [[nodiscard]] int64_t as_int() const;
  [[nodiscard]] double as_float() const;
  bool operator==(const Scalar&) const = default;
};

enum class Operands : uint8_t { Any, Numbers, Integers, Floats, Bools, IntegersOrBools };

struct OpInfo {
  std::string_view name;
  /// -1 if it varies.
  int arity;
  Operands operands;
  bool gives_bool;
  /// The C operator that spells it, if any.
  std::string_view symbol;
  /// The C library's double-precision function for it, if any.
  std::string_view math_function;
};

const OpInfo& info(Op op);

/// The meaning of every operation from `Cast` on. Floats narrower than F32 compute in F32 and round once.
Scalar evaluate(Op op, DType result, std::span<const Scalar> operands);

}  // namespace tw
