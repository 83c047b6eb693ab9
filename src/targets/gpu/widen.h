#pragma once

#include "targets/gpu/plan.h"

namespace tw::gpu {

/// Whether the kernel uses wgmma, and nothing forbids other tile sizes.
bool may_resize(const Lowering& lowering);

/// Leaves room for the three stages that hide a load's latency, and for fragments in the registers of two warpgroups.
bool tiles_fit(const Lowering& lowering);

/// The same lowering of another kernel, which is simplified first.
Lowering with_kernel(const Lowering& lowering, const Kernel& kernel);

}  // namespace tw::gpu
