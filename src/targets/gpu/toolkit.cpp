#include "targets/gpu/toolkit.h"

#include <cstdlib>

#include "support/library.h"

namespace tw::gpu {

std::optional<std::filesystem::path> find_in_toolkits(std::vector<std::string> toolkits, std::string_view file) {
  // A program with no Python has no module path to offer, but NVIDIA's packages may be installed beside ours.
  // In a source tree, the build leaves a link to them.
  static const std::filesystem::path package =
      std::filesystem::absolute(file_holding(reinterpret_cast<void*>(&library_path))).parent_path();
  toolkits.push_back(package.parent_path() / "nvidia/cu13");
  toolkits.push_back(package / "build-toolkit");
  if (const char* home = std::getenv("CUDA_HOME")) toolkits.emplace_back(home);
  toolkits.emplace_back("/usr/local/cuda");
  for (const std::filesystem::path toolkit : toolkits) {
    for (const char* folder : {"lib", "lib64", "include", "include/cccl", "extras/CUPTI/lib64", "nvvm/libdevice"}) {
      if (std::error_code unreadable; std::filesystem::exists(toolkit / folder / file, unreadable))
        return toolkit / folder;
    }
  }
  return std::nullopt;
}

std::string library_path(const std::vector<std::string>& toolkits, const std::string& name) {
  return find_in_toolkits(toolkits, name).value_or(std::filesystem::path()) / name;
}

}  // namespace tw::gpu
