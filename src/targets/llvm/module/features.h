#pragma once

#include "targets/llvm/machine.h"

namespace tw::llvm {

/// See `Toolchain::with_implied_features`. Requires: the machine's back end is registered.
std::string implied_features(const Machine& machine);

}  // namespace tw::llvm
