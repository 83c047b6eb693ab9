#pragma once

#include <memory>

#include "driver/settings.h"
#include "driver/target.h"
#include "runtime/host_code.h"
#include "runtime/launch_plan.h"

namespace tw::driver {

/// A function, compiled under one set of assumptions.
struct Variant {
  /// CUDA C++ for cuda or the simulator, LLVM IR for other targets, and tile IR for the unlowered simulator.
  std::string source;
  runtime::LaunchPlan plan;
  std::vector<Note> notes;
  /// May be null if only the source was asked for, or the target has no runtime.
  std::unique_ptr<runtime::Executable> executable;
  /// From tile IR to source; through LLVM, to machine code.
  double lowering_seconds = 0;
  double nvrtc_seconds = 0;
  /// A cubin, PTX, an AMD code object, or an object file with `host_symbols` in it.
  std::string code;
  std::vector<runtime::HostSymbol> host_symbols;
  bool from_cache = false;
};

enum class Goal : uint8_t { Source, Executable };

/// Runs the target's back end over a function at `Level::Tile`. `observer` sees each kernel after each pass.
[[nodiscard]] Variant compile_variant(const Function& input, const Target& target, const Settings& settings, Goal goal,
                                      decltype(Context::observer) observer = {});

/// Makes the variant's code ready to run. Null for rocm. Requires: the target is not the simulator.
[[nodiscard]] std::unique_ptr<runtime::Executable> load_code(const Variant& variant, const Target& target);

}  // namespace tw::driver
