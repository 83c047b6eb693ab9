#pragma once

#include "jit/tensor_expression.hpp"
#include "jit/wrapper/kernel_job.h"

namespace tilewright::jit::te {

class Kernel::Code {
 public:
  /// The kernel's parameters, in order.
  std::vector<Tensor> arguments;
  std::shared_ptr<const tw::jit::ReadyKernel> ready;
};

/// For the current device. Refuses a bad configuration, and arguments of which none is computed.
[[nodiscard]] tw::jit::KernelRequest request_for(const std::vector<Tensor>& arguments, const CompileOptions& options);

/// Times the kernel on zeros of its own.
[[nodiscard]] PerformanceProfile profile_of(const Kernel::Code& code);

}  // namespace tilewright::jit::te
