#pragma once

#include "jit/problem.h"

namespace tw::jit {

/// The thread's current CUDA device if there is one, unless TILEWRIGHT_JIT_DEVICE is "cpu". Else the CPU.
[[nodiscard]] DLDevice current_device();

/// Runs problems in place of the general kernels.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;
  /// Puts the work on the device's default stream, or throws.
  virtual void run(const Problem& problem) = 0;
};

/// Makes a dispatcher the thread's, and returns the one before. Null means the general kernels.
Dispatcher* exchange_dispatcher(Dispatcher* dispatcher) noexcept;

/// By the thread's dispatcher, or else by a general kernel.
void run(const Problem& problem);

}  // namespace tw::jit
