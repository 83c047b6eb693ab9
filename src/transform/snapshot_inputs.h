#pragma once

#include "ir/function.h"

namespace tw {

/// Copies each tensor parameter that is only read to scratch, in kernels that come first, and has the others read the
/// copies. No result can then disturb an input that shares its memory.
[[nodiscard]] Function snapshot_inputs(Function function);

}  // namespace tw
