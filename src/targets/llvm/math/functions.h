#pragma once

#include <optional>

#include "ir/op.h"
#include "targets/llvm/machine.h"
#include "targets/llvm/math/real.h"

// The transcendental functions of F32, for scalars and vectors, on any processor that LLVM knows. They need no library
// and no table. docs/cpu.md states their errors, and tests/cpp/cpu_math_test.cpp measures them.

namespace tw::llvm::math {

/// For the operations from `Op::Exp` to `Op::Tanh`, other than `Op::Sqrt`.
Value transcendental(Writer& out, const Machine& machine, Op op, const std::vector<Value>& args);

/// The functions that inner loops use, computed in F32 itself.
std::optional<Real> in_single(const Machine& machine, Op op, const Real& x);

/// The rest. They take F32 values as F64, whose spare digits and range make plain series accurate enough.
Real in_double(Op op, const Real& x, const Real& y);

/// C's `fmod` of scalars, F32 or F64.
Real exact_remainder(const Real& x, const Real& y);

/// x = fraction * 2^exponent, with the fraction between the square roots of 1/2 and of 2.
struct Split {
  Real fraction;
  Real exponent;
};

/// Requires: x is positive and normal.
Split split_exponent(const Real& x);

/// `finite` where x is positive and finite, and elsewhere what any logarithm of x is.
Real logarithm_or_limit(const Real& x, const Real& finite);

}  // namespace tw::llvm::math
