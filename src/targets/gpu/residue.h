#pragma once

#include "analysis/facts.h"

namespace tw::gpu {

/// `value % modulus` as a simplified I32, for a power of two up to 256. Only low bits matter to it, so it sees through
/// conversions and inner remainders: it knows that `a + (0 - a) % 8` leaves nothing over 8.
Expr residue(const Expr& value, int64_t modulus, const Facts& facts);

/// How many elements `place` lies past a multiple of `width` elements of its buffer.
Expr misalignment(const Expr& place, int64_t width, const Facts& facts);

}  // namespace tw::gpu
