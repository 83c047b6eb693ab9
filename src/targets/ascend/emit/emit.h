#pragma once

#include <string>

#include "ir/function.h"
#include "targets/ascend/hardware.h"

namespace tw::ascend {

/// One C++17 file with the kernels and the host entry `call`, which takes the parameters, an `int64_t` for each symbol,
/// and a stream. The kernels' names end in a hash of the file, and nothing else in it is external.
/// Requires: the function is lowered.
[[nodiscard]] std::string emit(const Function& function, const Device& device);

}  // namespace tw::ascend
