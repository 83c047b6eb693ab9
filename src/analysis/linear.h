#pragma once

#include <optional>

#include "ir/expr.h"

namespace tw {

/// `base + coefficient * var`, where `base` does not use the variable.
struct Affine {
  Expr base;
  int64_t coefficient = 0;
};

/// Nothing unless the integer `expr` is affine in `var` with a constant coefficient.
std::optional<Affine> affine_in(const Expr& expr, const Var& var);

}  // namespace tw
