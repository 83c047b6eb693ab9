#pragma once

#include <memory>

#include "driver/settings.h"
#include "driver/target.h"
#include "runtime/launch_plan.h"

namespace tw::driver {

/// A function, compiled under one set of assumptions.
struct Variant {
  /// CUDA C++ for a GPU or the simulator, LLVM IR for a CPU, and tile IR for the unlowered simulator.
  std::string source;
  runtime::LaunchPlan plan;
  std::vector<Note> notes;
  /// May be null if only the source was asked for.
  std::unique_ptr<runtime::Executable> executable;
  /// From tile IR to source; on a CPU, to machine code.
  double lowering_seconds = 0;
  double nvrtc_seconds = 0;
};

enum class Goal : uint8_t { Source, Executable };

/// Runs the target's back end over a function at `Level::Tile`. `observer` sees each kernel after each pass.
[[nodiscard]] Variant compile_variant(const Function& input, const Target& target, const Settings& settings, Goal goal,
                                      decltype(Context::observer) observer = {});

}  // namespace tw::driver
