#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Finds the files of NVIDIA's toolkit. `toolkits` are folders to try before the usual ones.

namespace tw::gpu {

/// The first folder of a toolkit that holds `file`.
[[nodiscard]] std::optional<std::filesystem::path> find_in_toolkits(std::vector<std::string> toolkits,
                                                                    std::string_view file);

/// The path of one of the toolkit's libraries, or else its bare name, for the system's loader to find.
[[nodiscard]] std::string library_path(const std::vector<std::string>& toolkits, const std::string& name);

}  // namespace tw::gpu
