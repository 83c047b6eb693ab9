#pragma once

#include <llvm-c/Types.h>

#include "targets/llvm/machine.h"

namespace tw::llvm {

/// Rewrites the instructions that LLVM's back end for the machine compiles wrongly. The optimiser makes them, so this
/// follows it.
void avoid_faults(LLVMModuleRef module, const Machine& machine);

}  // namespace tw::llvm
