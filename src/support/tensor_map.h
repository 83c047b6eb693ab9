#pragma once

#include <cstddef>

// What the compiler and the launcher both know of TMA's tensor maps.

namespace tw {

constexpr size_t kMaxTensorMapRank = 5;

/// How a tensor map in TMA's im2col mode moves along one side of its images. It starts at `lower` and goes by `step`.
/// Once past the side's last index plus `upper`, it starts again, one step further along the next side.
struct PixelWalk {
  int lower = 0;
  int upper = 0;
  int step = 1;

  bool operator==(const PixelWalk&) const = default;
};

}  // namespace tw
