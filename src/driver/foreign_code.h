#pragma once

#include "driver/variant.h"

// CPU code that this processor cannot run.

namespace tw::driver {

constexpr const char* kCrossCompiler = "aarch64-linux-gnu-gcc";

/// The path of a part of the runtime that was built for AArch64. Throws a `StorageError` if there is none.
std::string cross_built(const std::string& name);

/// Null if this processor can run the target's code. Otherwise a launch throws a `DeviceError`, unless the code is for
/// AArch64 and TILEWRIGHT_EMULATOR holds a command that runs such programs.
std::unique_ptr<runtime::Executable> load_if_foreign(const Variant& variant, const Target& target);

}  // namespace tw::driver
