#pragma once

#include "driver/compiled_function.h"
#include "jit/jit_config.hpp"

namespace tw::jit {

/// Sets `kernel_type`, `block_size_x`, `block_size_y`, `tile_size`, `used_tensor_core` and `used_tma` from the code
/// that was compiled, or loaded from the cache.
void describe_kernel(const driver::CompiledFunction& compiled, tilewright::jit::PerformanceProfile& profile);

}  // namespace tw::jit
