#pragma once

#include <array>
#include <filesystem>

#include "driver/settings.h"
#include "driver/target.h"
#include "runtime/artifact.h"

namespace tw::driver {

struct ExportRequest {
  /// "DIR/libNAME.so", or "DIR/NAME" for the same. The header is "DIR/NAME.h".
  std::filesystem::path path;
  /// What the C functions' names start with. If empty, it is made from NAME.
  std::string name;
  /// The command of a C compiler, which links the library. If empty, it is the usual one for the target.
  std::vector<std::string> compiler;
  /// The scalar parameters that are addresses.
  std::vector<size_t> pointers;
  /// More files to link.
  std::vector<std::string> inputs;
};

struct ExportedFiles {
  std::filesystem::path library;
  std::filesystem::path header;
};

/// One variant. Unless its conditions are the best, its kernels' names get a suffix.
/// Requires: the function is at `Level::Tile`, and a CPU target is one that `runtime::processor_runs` can check for.
[[nodiscard]] runtime::Artifact variant_to_link(const runtime::Conditions& conditions, Function function,
                                                const Target& target, const Settings& settings);

/// The variant for the best conditions and one that assumes nothing, for a machine that they name in full.
/// Requires: the function is at `Level::Tile`.
[[nodiscard]] std::array<runtime::Artifact, 2> portable_variants(const Function& function, Target target,
                                                                 const Settings& settings);

/// Writes a shared library that needs only the C and C++ runtimes, and for CUDA the driver. It holds the
/// `portable_variants`.
ExportedFiles export_library(const Function& function, const Target& target, const Settings& settings,
                             const ExportRequest& request);

/// The same for a model, from the `portable_variants` of each of its functions, whose kernels have distinct names.
/// Requires: one of the inputs defines the plan, as `tilewright_model`.
ExportedFiles export_model(runtime::Signature signature, std::vector<runtime::Artifact> variants,
                           const ExportRequest& request);

}  // namespace tw::driver
