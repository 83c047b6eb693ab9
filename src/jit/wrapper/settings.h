#pragma once

#include <cstdint>
#include <string>

#include "jit/jit_config.hpp"

// The process's configuration. Any thread may call these.

namespace tw::jit {

using tilewright::jit::GlobalJITConfig;
using tilewright::jit::JITConfig;

[[nodiscard]] GlobalJITConfig global_config();
/// Also configures the store. Throws, and changes nothing, if a field is bad.
void set_global_config(const GlobalJITConfig& config);

[[nodiscard]] JITConfig operator_config(const std::string& name);
void set_operator_config(const std::string& name, const JITConfig& config);

/// Changes whenever wrappers must look their kernels up again. It is never 0, and reading it takes no lock.
[[nodiscard]] uint64_t settings_generation();
void advance_settings_generation();

}  // namespace tw::jit
