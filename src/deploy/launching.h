#pragma once

#include <array>
#include <memory>

#include "runtime/call.h"
#include "runtime/launch_plan.h"
#include "tilewright/kernel_abi.h"

// What an exported library's generated functions call. It is linked into each such library, with the runtime.

namespace tw::deploy {

struct ExportedFunction {
  runtime::Signature signature;
  /// For the best conditions, then for any.
  std::array<std::unique_ptr<runtime::Executable>, 2> variants;

  /// Requires: the call is finished.
  void launch(runtime::Call& call, void* stream) const {
    variants[call.conditions() == runtime::Conditions{} ? 0 : 1]->launch(call, stream);
  }
};

/// All that the generated source holds. Throws a `DeviceError` if this processor cannot run them.
[[nodiscard]] std::vector<ExportedFunction> load_functions();

/// Finishes the call. `arguments` points to each tensor's description and each scalar's value.
void give_arguments(runtime::Call& call, const void* const* arguments);

/// The status for the exception that is being handled, whose message it keeps for this thread.
[[nodiscard]] TilewrightStatus status_of_failure() noexcept;

}  // namespace tw::deploy
