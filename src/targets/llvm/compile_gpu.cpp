#include "targets/llvm/compile_gpu.h"

#include <fcntl.h>

#include <filesystem>

#include "support/error.h"
#include "support/files.h"
#include "targets/gpu/toolkit.h"
#include "targets/llvm/code_object.h"
#include "targets/llvm/toolchain.h"

namespace tw::llvm {

Machine gpu_machine(const std::string& processor) {
  if (!processor.starts_with("sm_")) return {kAmdgpuTriple, processor, "+wavefrontsize64"};
  // The driver compiles PTX for any newer GPU, and the general lowerings gain nothing from newer instructions.
  const int capability = std::stoi(processor.substr(3));
  return {kNvptxTriple, capability >= 90 ? "sm_90" : capability >= 80 ? "sm_80" : "sm_75", "+ptx78"};
}

const std::string& libdevice(const std::vector<std::string>& toolkits) {
  static const std::string bitcode = [&] {
    const std::filesystem::path path = gpu::library_path(toolkits, "libdevice.10.bc");
    // A bare name means that it was not found.
    return path.has_parent_path() ? File(path, O_RDONLY).read_all() : std::string();
  }();
  return bitcode;
}

std::string compile_for_gpu(const GpuModule& module, const Machine& machine, const std::vector<std::string>& toolkits) {
  if (!machine.is_nvptx()) return link_code_object(toolchain(machine).compile(module.source, machine));
  if (module.math_functions.empty()) return toolchain(machine).compile(module.source, machine);
  if (libdevice(toolkits).empty()) {
    throw DeviceError(fmt::format(
        "the nvptx target needs NVIDIA's libdevice for the function '{}': run `pip install 'nvidia-nvvm==13.*'`, or "
        "set CUDA_HOME",
        *module.math_functions.begin()));
  }
  return toolchain(machine).compile(module.source, machine, libdevice(toolkits));
}

}  // namespace tw::llvm
