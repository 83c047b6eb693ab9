#pragma once

#include <cstddef>
#include <string>

namespace tilewright::jit {

/// The device that operators run on. A CPU has the compute capability 0.0, and its threads count as multiprocessors.
struct HardwareSpec {
  std::string gpu_name;
  int compute_capability_major = 0;
  int compute_capability_minor = 0;
  int num_sms = 0;
  int max_threads_per_block = 0;
  /// In bytes, as is the next.
  std::size_t max_shared_memory_per_sm = 0;
  std::size_t total_global_memory = 0;
  /// From 7.0 on. Tilewright's kernels use them from 8.0 on.
  bool supports_tensor_core = false;
  bool supports_tma = false;

  /// Such as "9.0".
  std::string GetComputeCapabilityString() const {
    return std::to_string(compute_capability_major) + "." + std::to_string(compute_capability_minor);
  }
};

HardwareSpec GetHardwareSpec();

}  // namespace tilewright::jit
