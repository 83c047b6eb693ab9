#pragma once

#include "targets/ascend/job.h"

namespace tw::ascend {

/// Requires: memory is planned, and only `PipeCall`s and scalar code are left. Ensures: flags and barriers order every
/// two accesses of one core that conflict, and no flag is left set.
[[nodiscard]] Kernel synchronize_pipes(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
