#pragma once

#include "ir/function.h"

namespace tw {

/// A wait may hold back some threads of a team while the others go on. Adds the barriers that bring a team back in
/// step, for a target that runs tile operations whole and otherwise needs none.
[[nodiscard]] Kernel join_roles(const Kernel& kernel);

}  // namespace tw
