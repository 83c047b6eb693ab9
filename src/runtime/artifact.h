#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/host_code.h"
#include "runtime/launch_plan.h"

namespace tw::runtime {

/// A line of `explain()`.
struct StoredNote {
  /// Which of the function's distinct source lines it is about, in the order of first use from 1; 0 for none. So the
  /// note still finds its line after the program has moved.
  int64_t source_line = 0;
  std::string topic;
  std::string text;
};

/// All that a compile makes of one variant, as plain data.
struct Artifact {
  Signature signature;
  LaunchPlan plan;
  /// Such as "sm_90a" or "x86-64-v3". Empty for all that the compiling machine's CPU has.
  std::string architecture;
  /// A cubin, or an object file for the CPU.
  std::string code;
  /// For the CPU, one for each kernel of the plan.
  std::vector<HostSymbol> host_symbols;
  std::string source;
  std::vector<StoredNote> notes;
};

/// The serial form, which starts with its version. The file that holds it supplies the checksum.
[[nodiscard]] std::string encode(const Artifact& artifact);

/// Takes any bytes. Throws a `StorageError` unless they are an artifact that a call can follow without leaving its
/// arrays. The machine code is not examined.
[[nodiscard]] Artifact decode_artifact(std::string_view bytes);

}  // namespace tw::runtime
