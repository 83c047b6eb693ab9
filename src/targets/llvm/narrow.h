#pragma once

#include "ir/expr.h"

// Conversions of floats narrower than F32, as formulas over types that every processor has. They vectorise, and need no
// support library.

namespace tw::llvm {

/// The F32 value of the `format` number whose bits are in `code`, a U32.
Expr decode_float(DType format, const Expr& code);
/// The bits, as a U32, of the F32 `value` rounded to `format` as `Op::Cast` rounds.
Expr encode_float(DType format, const Expr& value);
/// An F64 or a wide integer as an F32 whose last bit is set if it is inexact. Rounding that again gives what one
/// rounding would have.
Expr round_to_odd(const Expr& value);

}  // namespace tw::llvm
