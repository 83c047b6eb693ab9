// The general kernels: each operator compiled once, during the build, for every size.
#pragma once

#include <functional>

#include "jit/general/general_kernel.h"

namespace tw::jit {

using GeneralKernels = std::function<const GeneralKernel&(const GeneralId& id, DLDevice device)>;

/// Runs `problem` with no compiler, from any thread. Throws if there is no kernel for it.
void run_general(const Problem& problem, const GeneralKernels& kernels = embedded_kernel);

}  // namespace tw::jit
