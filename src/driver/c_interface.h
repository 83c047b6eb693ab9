#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/artifact.h"

namespace tw::driver {

/// What an exported library shows to C.
struct CInterface {
  /// An identifier. The functions are NAME_launch and NAME_error.
  std::string name;
  /// For the best conditions, then for any.
  std::array<runtime::Artifact, 2> variants;
  /// The scalar parameters that are addresses.
  std::vector<size_t> pointers;
};

/// The text, with "_" for each run of characters that an identifier cannot hold.
[[nodiscard]] std::string identifier_part(std::string_view text);

/// What follows tilewright/kernel_abi.h in the header.
[[nodiscard]] std::string c_declarations(const CInterface& interface);
/// What follows the header in the library's source. The CPU's object files are linked beside it.
[[nodiscard]] std::string c_definitions(const CInterface& interface);

}  // namespace tw::driver
