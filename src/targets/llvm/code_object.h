#pragma once

#include <string>
#include <string_view>

namespace tw::llvm {

/// Links an object file that LLVM has made for an AMD GPU into the shared object that ROCm loads.
/// Requires: it defines every symbol that it uses, and has no writable data.
[[nodiscard]] std::string link_code_object(std::string_view object);

}  // namespace tw::llvm
