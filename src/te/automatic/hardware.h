#pragma once

#include <optional>

#include "targets/gpu/device.h"

namespace tw::te {

/// What the automatic schedule chooses its sizes by.
struct Hardware {
  /// Nothing for a CPU.
  std::optional<gpu::Device> gpu;
  int cores = 1;
  int vector_bytes = 64;
  /// Which of each kernel's candidate sizes to take, best first by the cost model. The tuner tries several.
  int candidate = 0;
};

}  // namespace tw::te
