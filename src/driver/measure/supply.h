#pragma once

#include "driver/measure/host_tensor.h"

namespace tw::driver {

/// How made-up inputs are filled. An integer type takes -2 to 2 from all but `Zero` and `One`, or 0 to 2 if unsigned.
enum class Supply : uint8_t {
  /// From -2 to 2.
  Integer,
  /// From -1 to 1.
  Uniform,
  /// With mean -1 and deviation 1.
  Normal,
  /// With mean 0 and deviation 1.
  Randn,
  Zero,
  One,
  /// The same as `Uniform`.
  Auto,
};

/// `shape` counts elements, so for a 4-bit type the result's last extent is half of it. The same seed gives the same
/// values on any number of cores.
[[nodiscard]] HostTensor generate(DType dtype, std::vector<int64_t> shape, Supply supply, uint64_t seed);

}  // namespace tw::driver
