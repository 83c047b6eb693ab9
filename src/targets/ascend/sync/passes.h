#pragma once

#include "targets/ascend/job.h"

namespace tw::ascend {

/// Gives a leading dimension of slots to each tile that a loop loads or stores, if no step reads what another wrote
/// there and the copies fit. The slot is the step modulo their number: a pipelined loop's stages, or else two.
[[nodiscard]] Kernel multiply_buffers(const Kernel& kernel, const Job& job);

/// Requires: memory is planned, and each `OnCore` holds only `PipeCall`s and scalar code. Ensures: flags and barriers
/// order every two accesses of one core that conflict; no flag is set twice or left set; and none can be left out.
/// A `SetCross` whose `to` names a pipe also comes after that pipe's earlier work.
[[nodiscard]] Kernel synchronize_pipes(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
