#pragma once

#include <llvm-c/Types.h>

namespace tw::llvm {

/// Rewrites the instructions that LLVM 19's NVPTX back end compiles wrongly. The optimiser makes them, so this follows
/// it.
void avoid_nvptx_faults(LLVMModuleRef module);

}  // namespace tw::llvm
