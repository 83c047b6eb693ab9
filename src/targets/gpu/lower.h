#pragma once

#include "ir/context.h"
#include "targets/gpu/device.h"

namespace tw::gpu {

/// Takes every kernel from `Level::Tile` to `Level::Thread`, and fills in its launch.
/// The only vectors are contiguous loads and stores of at most 16 aligned bytes with a scalar mask, and casts,
/// broadcasts and atomics between them.
[[nodiscard]] Function lower(const Function& function, const Device& device, Context& context);

}  // namespace tw::gpu
