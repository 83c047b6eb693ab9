#pragma once

#include <memory>

#include "runtime/launch_plan.h"

namespace tw::runtime {

/// One variant of a kernel for a GPU, as plain data.
struct CudaArtifact {
  LaunchPlan plan;
  std::string cubin;
  /// Such as "sm_90a".
  std::string architecture;
};

/// Needs no driver yet: the code is loaded onto each device at its first launch there.
std::unique_ptr<Executable> load_cuda_code(CudaArtifact artifact);

/// Waits for the devices that hold the code, and takes it off them, which destroying it does not do. Does nothing to
/// other code. Requires: no thread is launching it, and no captured graph holds it.
void unload_cuda_code(const Executable& executable);

}  // namespace tw::runtime
