#pragma once

#include "targets/ascend/job.h"

// Flags between cores, each inside the `OnCore` that runs it.

namespace tw::ascend {

enum class FlagReach : uint8_t { OtherVectorCore = 1, OtherKind = 2 };

Stmt wait_on(Core core, int id, const Span& span);
/// Signals once the core's reads and writes of global memory, if any, are complete.
Block set_on(Core core, int id, bool has_read, bool has_written, const Span& span,
             FlagReach reach = FlagReach::OtherKind);

/// At least two ids that the kernel's flags leave free.
std::vector<int> unused_flags(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
