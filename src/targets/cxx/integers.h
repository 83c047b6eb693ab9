#pragma once

#include <optional>

#include "analysis/facts.h"
#include "targets/cxx/code.h"

// Constants, and the IR's arithmetic on integers and Bool, in standard C++.

namespace tw::cxx {

Code integer_literal(Scalar value);
/// An F32 or F64 constant. Nothing for NaN, the infinities and subnormals, which digits may not give exactly.
std::optional<Code> decimal_literal(Scalar value);
/// The value of an integer type, Bool or narrow float that the low bits of an integer hold.
Code low_bits(DType dtype, const Code& bits);

/// The operation as its C operator.
Code plain(Op op, const std::vector<Code>& args);
/// An operation on integers or Bool, over its printed operands. `facts` spare it the guards that it does not need.
/// Requires: it does not count bits.
Code integer_operation(Helpers& helpers, const Facts& facts, const Expr& expr, const std::vector<Code>& args);

}  // namespace tw::cxx
