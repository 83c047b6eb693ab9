#pragma once

#include "ir/function.h"
#include "runtime/launch_plan.h"

// The host's side of a function: what a call checks, and what it launches.

namespace tw::host {

/// Requires: the function is at `Level::Tile`.
[[nodiscard]] runtime::Signature signature_of(const Function& function, runtime::Memory memory);

/// What the compiler may assume of every call that has these conditions.
[[nodiscard]] Assumptions assumptions_for(const Function& function, const runtime::Signature& signature,
                                          const runtime::Conditions& conditions);

/// The function to compile for such calls.
[[nodiscard]] Function variant_of(Function function, const runtime::Signature& signature,
                                  const runtime::Conditions& conditions);

/// Requires: the function is lowered.
[[nodiscard]] runtime::LaunchPlan launch_plan_of(const Function& function);

}  // namespace tw::host
