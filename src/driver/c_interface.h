#pragma once

#include <string>
#include <vector>

#include "runtime/artifact.h"

namespace tw::driver {

/// What an exported library shows to C.
struct CInterface {
  /// An identifier. The functions are NAME_launch and NAME_error.
  std::string name;
  runtime::Signature signature;
  /// Two for each function: one for the best conditions, then one for any.
  std::vector<runtime::Artifact> variants;
  /// The scalar parameters that are addresses.
  std::vector<size_t> pointers;
  /// A call follows the `runtime::ModelPlan` that is linked beside it, and does not just launch the one function.
  bool is_model = false;
};

/// The text, with "_" for each run of characters that an identifier cannot hold.
[[nodiscard]] std::string identifier_part(std::string_view text);

/// The bytes in quotes, for C. Up to 1,024 are on one line, which an assembler reads too.
[[nodiscard]] std::string string_literal(std::string_view bytes);

/// Defines `tilewright_artifacts` and `tilewright_artifact_sizes`, with an item for each variant, and
/// `tilewright_host_entries`, with those of each variant in turn. The CPU's object files are linked beside them.
[[nodiscard]] std::string c_tables(const std::vector<runtime::Artifact>& variants);

/// What follows tilewright/kernel_abi.h in the header.
[[nodiscard]] std::string c_declarations(const CInterface& interface);
/// What follows the header in the library's source. The CPU's object files are linked beside it.
[[nodiscard]] std::string c_definitions(const CInterface& interface);

}  // namespace tw::driver
