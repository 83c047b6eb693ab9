#pragma once

#include "analysis/facts.h"
#include "targets/cuda/code.h"

namespace tw::cuda {

/// Whether the operation, on this narrow float type, has an instruction for one value and for two.
bool is_native(const Unit& unit, Op op, DType dtype);
/// Applies such an operation to `u32` words that hold two values each.
Code native_pair(Unit& unit, Op op, DType dtype, const Code& a, const Code& b);

/// A scalar operation from `Op::Add` on, over its printed operands. `facts` spare it the guards that it does not need.
/// Requires: if the operands are narrow floats, the operation is native.
Code operation(Unit& unit, const Facts& facts, const Expr& expr, const std::vector<Code>& args);

}  // namespace tw::cuda
