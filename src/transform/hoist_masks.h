#pragma once

#include "ir/function.h"

namespace tw {

/// Gives each parallel loop that masks a fragment by its indices a copy without the mask, under a test that the whole
/// tile passes it. Only the tiles on an edge or a diagonal then pay for the mask.
[[nodiscard]] Kernel hoist_masks(const Function& function, const Kernel& kernel);

}  // namespace tw
