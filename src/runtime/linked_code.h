#pragma once

#include <memory>
#include <string>

#include "runtime/artifact.h"

// Code that was compiled ahead of time, and linked into the program.

namespace tw::runtime {

/// `architecture` is a level of x86, or an Arm processor with its features spelt out.
[[nodiscard]] bool processor_runs(const std::string& architecture);

/// Needs no compiler. `entries` has one for each of the artifact's host symbols. Throws a `DeviceError` if this
/// processor cannot run them.
[[nodiscard]] std::unique_ptr<Executable> load_linked_code(const Artifact& artifact, const HostEntry* entries);

}  // namespace tw::runtime
