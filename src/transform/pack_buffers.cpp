#include "transform/pack_buffers.h"

#include <algorithm>
#include <unordered_map>

#include "support/arithmetic.h"

namespace tw {

Arrangement pack_buffers(const std::vector<Room>& rooms,
                         const std::function<bool(const Buffer&, const Buffer&)>& clash) {
  Arrangement result;
  std::unordered_map<Buffer, int64_t> ends;
  for (const Room& room : rooms) {
    int64_t offset = 0;
    // The placements are in order of offset, so one sweep finds the first gap.
    for (const auto& [other, start] : result.placements) {
      if (!clash(room.buffer, other) || offset + room.bytes <= start) continue;
      offset = std::max(offset, round_up(ends.at(other), room.alignment));
    }
    const auto after = std::find_if(result.placements.begin(), result.placements.end(),
                                    [&](const SharedPlacement& placed) { return placed.offset > offset; });
    result.placements.insert(after, {room.buffer, offset});
    ends[room.buffer] = offset + room.bytes;
    result.bytes = std::max(result.bytes, offset + room.bytes);
  }
  return result;
}

}  // namespace tw
