#pragma once

#include <memory>

#include "jit/definitions/catalogue.h"
#include "runtime/launch_plan.h"

namespace tw::jit {

/// One function of the catalogue, for one machine.
struct GeneralKernel {
  runtime::Signature signature;
  /// For any tensors that do not overlap.
  std::unique_ptr<runtime::Executable> any;
  /// Null, or for the best conditions and grids that CUDA allows.
  std::unique_ptr<runtime::Executable> best;
  runtime::LaunchPlan best_plan;

  /// On the default stream. Requires: the call is finished.
  void launch(runtime::Call& call) const;
};

/// What the library has kernels for and the device runs, the fastest first. Throws if there is none.
[[nodiscard]] std::vector<std::string> embedded_architectures(DLDevice device);
/// Requires: `architecture` is one of those.
[[nodiscard]] GeneralKernel load_embedded(const GeneralId& id, const std::string& architecture);
/// The fastest for the device, loaded at its first use. Any thread may call this.
[[nodiscard]] const GeneralKernel& embedded_kernel(const GeneralId& id, DLDevice device);

}  // namespace tw::jit
