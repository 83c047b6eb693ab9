#pragma once

#include "sim/lanes.h"

namespace tw::sim {

/// A scalar operation from `Op::Cast` on.
struct Operation {
  Op op = Op::Add;
  int arity = 2;
  Format result;
  /// Of the last operand.
  Format operand;
};

/// Computes at least the `active` lanes, and which of them are undefined. Operands past the arity repeat the last one.
void compute(const Operation& operation, const std::array<const Lanes*, 3>& operands, LaneMask active, Lanes& result);

Element convert(const Format& from, const Format& to, Element value);
/// A binary operation whose operands and result share a type.
Element combine(Op op, const Format& format, Element a, Element b);

double to_double(const Format& format, uint64_t bits);
/// Rounds to a floating-point format.
uint64_t from_double(const Format& format, double value);
/// A factor of a matrix product as tensor cores read it: they ignore the low 13 bits of a TF32.
double to_factor(const Format& format, uint64_t bits);

}  // namespace tw::sim
