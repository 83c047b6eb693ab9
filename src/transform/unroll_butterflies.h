#pragma once

#include "ir/function.h"

namespace tw {

/// Writes out short loops whose step sets the distance between the elements of a tile that meet, as in
/// `x[i ^ (1 << step)]`. Once that is a constant, targets can tell which registers, lanes or vectors hold them.
/// Each copy has a scope of its own, so `simplify` should follow.
[[nodiscard]] Kernel unroll_butterflies(const Function& function, const Kernel& kernel);

}  // namespace tw
