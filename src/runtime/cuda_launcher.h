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

}  // namespace tw::runtime
