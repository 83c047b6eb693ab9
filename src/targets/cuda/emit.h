#pragma once

#include <string>

#include "ir/context.h"
#include "targets/gpu/device.h"

namespace tw::cuda {

/// One CUDA C++ unit with an `extern "C"` kernel for each kernel of the function, which is at `Level::Thread`.
/// Blocks have one dimension. Each kernel takes, in order: its tensor maps by value; the function's parameters, tensors
/// as pointers; its scratch tensors; its symbols.
[[nodiscard]] std::string emit(const Function& function, const gpu::Device& device, const Options& options);

}  // namespace tw::cuda
