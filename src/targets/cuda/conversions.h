#pragma once

#include "ir/op.h"
#include "targets/cuda/code.h"

namespace tw::cuda {

/// A constant with exactly these bits.
Code literal(Scalar value);
/// `Op::Cast`.
Code converted(Unit& unit, DType to, DType from, const Code& value);

/// The value's bits, zero-extended to a `u32`, or as a `u64` if it has 64.
Code bits_of(DType dtype, const Code& value);
/// The value that the low bits of an integer hold. For an integer type, this wraps.
Code value_of(DType dtype, const Code& bits);

/// Whether one instruction converts two floats to this type.
bool converts_in_pairs(const Unit& unit, DType to);
/// The bits of two floats converted to `to`, side by side in a `u32`.
Code converted_pair(Unit& unit, DType to, const Code& low, const Code& high);
/// Two 8-bit floats, side by side, as two F16 in a `u32`. Requires: `converts_in_pairs(unit, from)`.
Code widened_pair(Unit& unit, DType from, const Code& pair);

}  // namespace tw::cuda
