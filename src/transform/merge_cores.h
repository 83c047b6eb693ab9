#pragma once

#include "transform/assign_cores.h"

// How targets other than an NPU run a kernel that was written for its three cores.

namespace tw {

/// Whether it was written for an NPU's cores.
[[nodiscard]] bool is_for_cores(const Function& function, const Kernel& kernel);

/// Ensures: no `OnCore`, `Signal` or `Kernel::vector_core` is left. Each core has its own variables, and each vector
/// core its own tiles.
[[nodiscard]] Kernel merge_cores(const Kernel& kernel);

// The two meanings that `merge_cores` chooses between.

/// For a kernel without flags: each statement is complete on all its cores before the next starts on any.
[[nodiscard]] Block cores_in_program_order(const Kernel& kernel, const CoreAssignment& cores);
/// For a kernel with flags: the cores take turns, and none passes a wait before its set. If all that have not finished
/// are waiting, an assertion at one of those waits fails.
[[nodiscard]] Block cores_side_by_side(const Kernel& kernel, const CoreAssignment& cores);

}  // namespace tw
