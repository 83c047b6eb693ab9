#pragma once

#include "analysis/facts.h"

// Operations that the vector unit lacks, in terms of others that are nearer to what it has.

namespace tw::ascend {

/// Whether only the vector unit can compute it.
bool is_transcendental(Op op);

/// An F32 expression for a mathematical function of F32 operands; null if there is none. Its `Min` and `Max` may do
/// anything with a NaN. With `fast`, small results are accurate in absolute terms only.
[[nodiscard]] Expr float_formula(const Expr& expr, bool fast);

/// The same operation on floats in F32, rounded once.
[[nodiscard]] Expr widened(const Expr& expr);

/// The IR's `Min` and `Max` skip NaN, and the hardware's pass it on. The result has the hardware's: the IR's become
/// selects if `skips_nans`, and the selects by which a `Combiner` passes NaN on become one operation.
[[nodiscard]] Expr with_hardware_extrema(const Expr& expr, bool skips_nans);

/// The next step for a Bool that is no `And`, `Or` or `Not`, nor a comparison that the hardware has; null if there is
/// none.
[[nodiscard]] Expr condition_formula(const Expr& expr, const Facts& facts);

/// A comparison of I64 elements that fit in I32 with a scalar that may not, as one of I32; null if it is no such thing.
[[nodiscard]] Expr narrowed_comparison(const Expr& expr, size_t scalar_side, const Facts& facts);

/// The next step for a `Cast` that no one instruction does; null if there is none.
[[nodiscard]] Expr cast_formula(const Expr& expr, const Facts& facts);

/// The next step for an operation or comparison on integers that no one instruction does; null if there is none.
[[nodiscard]] Expr integer_formula(const Expr& expr, const Facts& facts);

/// The rounding mode with which one instruction does the conversion, such as "CAST_RINT"; else empty. `rounding` is
/// `Op::Round`, `Floor`, `Ceil` or `Trunc`, for floats to integers. Integers narrow by saturating.
[[nodiscard]] std::string_view cast_mode(DType to, DType from, Op rounding);

}  // namespace tw::ascend
