#pragma once

#include <functional>

#include "ir/function.h"

namespace tw {

/// What a buffer needs of a memory.
struct Room {
  Buffer buffer;
  int64_t bytes = 0;
  int64_t alignment = 1;
};

struct Arrangement {
  /// In order of offset.
  std::vector<SharedPlacement> placements;
  int64_t bytes = 0;
};

/// Gives each buffer in turn the lowest offset at which it overlaps none that it clashes with.
[[nodiscard]] Arrangement pack_buffers(const std::vector<Room>& rooms,
                                       const std::function<bool(const Buffer&, const Buffer&)>& clash);

}  // namespace tw
