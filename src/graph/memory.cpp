#include <algorithm>

#include "graph/model.h"
#include "support/error.h"

namespace tw::graph {
namespace {

constexpr int64_t kLargestTensor = int64_t{1} << 44;

int64_t room_for(const Type& type) {
  int64_t size = bytes(type.dtype);
  for (const int64_t extent : type.shape) {
    if (extent >= 0 && !__builtin_mul_overflow(size, extent, &size) && size <= kLargestTensor) continue;
    throw DeviceError(fmt::format("no device has room for a {}", describe(type)));
  }
  return (size / runtime::ModelPlan::kAlignment + 1) * runtime::ModelPlan::kAlignment;
}

/// First fit, in a space that grows at its end.
class Space {
 public:
  [[nodiscard]] int64_t size() const { return size_; }

  int64_t take(int64_t size) {
    const auto gap = std::ranges::find_if(
        gaps_, [&](const auto& range) { return range.second - range.first >= size || range.second == size_; });
    const int64_t start = gap == gaps_.end() ? size_ : gap->first;
    if (gap != gaps_.end()) {
      if (start + size < gap->second) gaps_[start + size] = gap->second;
      gaps_.erase(gap);
    }
    size_ = std::max(size_, start + size);
    return start;
  }

  void give_back(int64_t start, int64_t end) {
    if (const auto after = gaps_.extract(end)) end = after.mapped();
    auto before = gaps_.lower_bound(start);
    if (before != gaps_.begin() && (--before)->second == start) start = before->first;
    gaps_[start] = end;
  }

 private:
  int64_t size_ = 0;
  /// From start to end.
  std::map<int64_t, int64_t> gaps_;
};

}  // namespace

Arena plan_memory(const Model& model) {
  std::vector<size_t> uses_left(model.slots.size());
  for (const Step& step : model.steps) {
    for (const size_t slot : step.slots) ++uses_left[slot];
  }
  Space space;
  std::vector<int64_t> offsets(model.slots.size(), -1);
  for (const Step& step : model.steps) {
    for (const size_t slot : step.slots) {
      if (model.slots[slot].role != Slot::Role::Temporary || offsets[slot] >= 0) continue;
      offsets[slot] = space.take(room_for(model.slots[slot].type));
    }
    for (const size_t slot : step.slots) {
      if (offsets[slot] < 0 || --uses_left[slot] > 0) continue;
      space.give_back(offsets[slot], offsets[slot] + room_for(model.slots[slot].type));
    }
  }
  return {space.size(), std::move(offsets)};
}

}  // namespace tw::graph
