#pragma once

#include "ir/function.h"

namespace tw::ascend {

/// The number of blocks, never negative, in a type that also holds it when rounded up to whole rounds of `resident`.
Expr count_blocks(const Kernel& kernel, const Function& function, int64_t resident);
/// A bound on that number.
int64_t most_blocks(const Kernel& kernel, const Function& function);

}  // namespace tw::ascend
