#pragma once

#include "ir/op.h"

namespace tw {

/// `Op::Cast`. It rounds once, whatever the two types. A NaN becomes +6 in F4E2M1, which has none.
Scalar convert(DType dtype, Scalar value);
/// Keeps as many low bits as the type has.
Scalar from_bits(DType dtype, uint64_t raw);

/// The ends of a type's order: the infinities, where a conversion can give them.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

}  // namespace tw
