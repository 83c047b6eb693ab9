#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/function.h"
#include "runtime/host_code.h"
#include "targets/llvm/machine.h"

namespace tw::llvm {

struct Module {
  std::string source;
  std::vector<runtime::HostSymbol> kernels;
};

/// LLVM IR for a CPU. Requires: the function is at `Level::Thread`, each block has one thread, and there are no roles,
/// block barriers or GPU instructions.
///
/// A kernel with grid barriers returns at each one, and carries on from there when it is next called. What lives across
/// a barrier, and where to carry on, is kept in the block's workspace.
[[nodiscard]] Module emit(const Function& function, const Machine& machine);

struct GpuModule {
  std::string source;
  /// The functions of the C mathematics library that it needs.
  std::set<std::string> math_functions;
};

/// LLVM IR for NVPTX or AMDGPU. Requires: the function has been lowered for a general `gpu::Device`.
[[nodiscard]] GpuModule emit_for_gpu(const Function& function, const Machine& machine);

}  // namespace tw::llvm
