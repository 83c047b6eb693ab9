#include "ascend_host/history.h"

#include <algorithm>
#include <utility>

namespace ascend_host {
namespace {

bool commute(Use a, Use b) {
  if (a == Use::Read || b == Use::Read) return std::max(a, b) == Use::Read || std::max(a, b) == Use::WriteBack;
  return a == b && a != Use::Write && a != Use::WriteBack;
}

bool precedes(const Access& earlier, const Access& later, History::Completed completed) {
  if (earlier.core != later.core) {
    return completed.elsewhere && earlier.stamp <= completed.elsewhere[earlier.core * PIPE_ALL + earlier.pipe];
  }
  if (earlier.pipe == later.pipe && (later.pipe == PIPE_S || earlier.stamp == later.stamp)) return true;
  return earlier.stamp <= completed.here[earlier.pipe];
}

void remember(std::vector<Access>& accesses, const Access& access, bool cores_are_independent) {
  // Independent cores run one after another, and one foreign access finds every conflict that the others would.
  bool has_foreign = false;
  std::erase_if(accesses, [&](const Access& old) {
    if (old.use != access.use) return false;
    if (old.core == access.core) return old.pipe == access.pipe;
    return cores_are_independent && std::exchange(has_foreign, true);
  });
  accesses.push_back(access);
}

}  // namespace

void append(Ranges& ranges, int64_t begin, int64_t bytes) {
  if (bytes == 0) return;
  if (!ranges.empty() && ranges.back().end == begin) {
    ranges.back().end += bytes;
  } else {
    ranges.push_back({begin, begin + bytes});
  }
}

Ranges merged(Ranges ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  size_t kept = 0;
  for (const Range range : ranges) {
    if (kept > 0 && range.begin <= ranges[kept - 1].end) {
      ranges[kept - 1].end = std::max(ranges[kept - 1].end, range.end);
    } else {
      ranges[kept++] = range;
    }
  }
  ranges.resize(kept);
  return ranges;
}

bool intersect(const Ranges& a, const Ranges& b) {
  const Ranges left = merged(a), right = merged(b);
  for (size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    if (left[i].begin < right[j].end && right[j].begin < left[i].end) return true;
    ++(left[i].end < right[j].end ? i : j);
  }
  return false;
}

int64_t total_bytes(const Ranges& ranges) {
  int64_t total = 0;
  for (const Range& range : ranges) total += range.end - range.begin;
  return total;
}

History::Segments::iterator History::split_at(int64_t address) {
  const auto next = segments_.lower_bound(address);
  if (next == segments_.begin()) return next;
  Segment& before = std::prev(next)->second;
  if (before.end <= address) return next;
  return segments_.emplace_hint(next, address, Segment{std::exchange(before.end, address), before.accesses});
}

std::optional<History::Conflict> History::record(Range range, const Access& access, Completed completed) {
  const auto last = split_at(range.end);
  const auto first = split_at(range.begin);
  for (auto segment = first; segment != last; ++segment) {
    for (const Access& earlier : segment->second.accesses) {
      if (!commute(earlier.use, access.use) && !precedes(earlier, access, completed)) {
        return Conflict{earlier, {segment->first, segment->second.end}};
      }
    }
  }
  if (access.use == Use::Write) {
    segments_.emplace_hint(segments_.erase(first, last), range.begin, Segment{range.end, {access}});
    return std::nullopt;
  }
  auto segment = first;
  for (int64_t at = range.begin; at < range.end; at = segment++->second.end) {
    if (segment == last || segment->first > at) {
      segment = segments_.emplace_hint(segment, at, Segment{segment == last ? range.end : segment->first, {}});
    }
    remember(segment->second.accesses, access, completed.elsewhere == nullptr);
  }
  return std::nullopt;
}

}  // namespace ascend_host
