#pragma once

#include "ir/function.h"

namespace tw {

/// Simplifies every expression under the facts that hold there. Inlines integer snapshots that read no memory and are
/// linear in variables. Drops constant branches, loops of no or one step (except `LoopKind::Share`), masked-off stores,
/// slice ends that cut nothing, and unused snapshots and allocations.
[[nodiscard]] Kernel simplify(const Function& function, const Kernel& kernel);

}  // namespace tw
