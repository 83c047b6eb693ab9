#pragma once

#include "targets/ascend/job.h"

namespace tw::ascend {

/// Requires: `split_cores` has run; passes since then may have given tiles more leading dimensions. Ensures: tiles in
/// L1 and L0 are laid out in fractals, and only `PipeCall`s touch them.
[[nodiscard]] Kernel lower_cube(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
