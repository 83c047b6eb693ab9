#pragma once

#include "jit/problem.h"
#include "jit/wrapper/kernel_job.h"
#include "jit/wrapper/settings.h"

// The kernels that wrappers share: the latest few hundred. The store holds the code of older ones.

namespace tw::jit {

/// All that a wrapper's kernel depends on.
struct KernelKey {
  ProblemKey problem;
  DLDevice device{kDLCPU, 0};
  bool is_aligned = true;
  bool is_tuned = false;
  JITConfig config;
  GlobalJITConfig global;
  /// `cache_clearings()` when it was made.
  uint64_t clearings = 0;

  /// Settings that change no kernel, such as the timeout, are not compared.
  bool operator==(const KernelKey& other) const;
};

/// The job that makes that kernel, which is submitted unless another caller's has been, and has not failed.
[[nodiscard]] std::shared_ptr<const KernelJob> find_kernel(const KernelKey& key);
/// A new job, which takes the place of any other.
[[nodiscard]] std::shared_ptr<const KernelJob> retune_kernel(const KernelKey& key);

/// Wrappers keep the kernels that they hold.
void release_shared_kernels();
/// Wrappers give theirs up too, at their next call.
void invalidate_kernels();
[[nodiscard]] uint64_t cache_clearings();

}  // namespace tw::jit
