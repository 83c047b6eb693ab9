#pragma once

#include "driver/variant.h"

namespace tw::driver {

/// Runs the variant's Ascend C on host memory, through the host implementation of the API. The first launch compiles it
/// with $CXX, or else c++. A fault that the implementation finds is thrown as a `sim::SimulationError`.
[[nodiscard]] std::unique_ptr<runtime::Executable> load_ascend_code(const Variant& variant);

}  // namespace tw::driver
