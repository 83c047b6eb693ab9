#pragma once

#include <string>
#include <vector>

#include "targets/llvm/emit.h"

namespace tw::llvm {

inline constexpr const char* kNvptxTriple = "nvptx64-nvidia-cuda";
inline constexpr const char* kAmdgpuTriple = "amdgcn-amd-amdhsa";

/// `processor` is such as "sm_90" or "gfx942".
[[nodiscard]] Machine gpu_machine(const std::string& processor);

/// The bitcode of NVIDIA's mathematics library, or nothing if no toolkit has it. The first call chooses.
[[nodiscard]] const std::string& libdevice(const std::vector<std::string>& toolkits);

/// Gives PTX, or an AMD code object.
[[nodiscard]] std::string compile_for_gpu(const GpuModule& module, const Machine& machine,
                                          const std::vector<std::string>& toolkits);

}  // namespace tw::llvm
