#pragma once

#include <optional>
#include <string>

#include "driver/target.h"

namespace tw::driver {

/// The most that a device does in a second.
struct Limits {
  /// Nothing for a GPU whose architecture is not in the table.
  std::optional<double> operations;
  double bytes = 0;
};

/// A GPU's come from its highest clocks, which it may not hold under load. The CPU's are measured, which takes about
/// half a second. `products` is the operands' type in matrix products, or nothing for other arithmetic in float32.
[[nodiscard]] Limits limits_of(Target::Kind kind, int ordinal, std::optional<DType> products);

/// Tells apart devices on which timings may differ, such as "NVIDIA H100 80GB HBM3, 132 multiprocessors".
[[nodiscard]] std::string device_name(Target::Kind kind, int ordinal);

}  // namespace tw::driver
