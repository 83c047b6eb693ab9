// The general kernels: each operator compiled once, during the build, for every size.
#pragma once

namespace tw::jit {

struct Problem;

/// Runs `problem` with no compiler, from any thread. Throws if the library holds no kernel for it.
void run_general(const Problem& problem);

}  // namespace tw::jit
