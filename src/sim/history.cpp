#include "sim/history.h"

#include <algorithm>

namespace tw::sim {
namespace {

constexpr int kWordNibbles = 8;
/// A word that very many warps read or update remembers only the latest of them.
constexpr int kMaxEntriesOfWord = 96;
constexpr size_t kMaxEntries = size_t{1} << 23;

bool in_async_proxy(Engine engine) { return engine != Engine::Thread && engine != Engine::CpAsync; }

}  // namespace

Channel channel_of(Engine engine, Effect effect) {
  switch (engine) {
    case Engine::Thread:
      return Channel::Ordinary;
    case Engine::CpAsync:
      return Channel::Copy;
    case Engine::TensorStore:
      return effect == Effect::Read ? Channel::BulkRead : Channel::BulkWrite;
    default:
      return Channel::Wgmma;
  }
}

uint32_t& History::head(uint64_t word) {
  if (recent_page_ == nullptr || recent_number_ != word / kPageWords) {
    recent_number_ = word / kPageWords;
    recent_page_ = &pages_[recent_number_];
  }
  return (*recent_page_)[word % kPageWords];
}

void History::forget_if_full() {
  if (entries_.size() < kMaxEntries) return;
  pages_.clear();
  recent_page_ = nullptr;
  entries_.resize(1);
  free_ = 0;
}

LaneMask History::unordered(const Visit& earlier, const Visit& visit, const Knowledge& knowledge,
                            bool with_fence) const {
  Channel channel = channel_of(earlier.engine, earlier.effect);
  if (earlier.time <= settled_ && channel != Channel::BulkWrite) return 0;
  Agent agent = earlier.agent;
  if (with_fence && in_async_proxy(visit.engine) && !in_async_proxy(earlier.engine)) {
    // The proxy fence covers shared memory only.
    if (global_ && earlier.effect != Effect::Read) return earlier.lanes;
    if (!global_) {
      agent += knowledge.offset(fenced(channel)) - knowledge.offset(channel);
      channel = fenced(channel);
    }
  }
  return knowledge.unknown(first_lane(visit.lanes), channel, agent, earlier.lanes, earlier.time);
}

std::optional<Conflict> History::check_word(uint32_t list, uint8_t nibbles, uint8_t changed, const Visit& visit,
                                            const Knowledge& knowledge) const {
  const auto conflict = [&](const Visit& earlier) {
    const LaneMask racing = unordered(earlier, visit, knowledge, false);
    return Conflict{earlier, first_lane(racing != 0 ? racing : unordered(earlier, visit, knowledge, true)),
                    racing == 0};
  };
  // Several writes of one nibble are remembered only if they were equal, so a reader needs to follow just one of them.
  uint8_t written = 0;
  uint8_t seen = 0;
  for (uint32_t index = list; index != 0; index = entries_[index].next) {
    const Entry& entry = entries_[index];
    const Visit& earlier = entry.visit;
    const uint8_t overlap = entry.nibbles & nibbles;
    if (overlap == 0 || (earlier.effect == visit.effect && visit.effect != Effect::Write)) continue;
    if (visit.effect == Effect::Write && earlier.effect != Effect::Atomic && (overlap & changed) == 0) continue;
    const LaneMask racing = unordered(earlier, visit, knowledge, true);
    if (visit.effect == Effect::Read && earlier.effect == Effect::Write) {
      written |= overlap;
      if (racing != earlier.lanes) seen |= overlap;
    } else if (racing != 0) {
      return conflict(earlier);
    }
  }
  if (written == seen) return std::nullopt;
  while (entries_[list].visit.effect != Effect::Write || (entries_[list].nibbles & written & ~seen) == 0) {
    list = entries_[list].next;
  }
  return conflict(entries_[list].visit);
}

void History::record(uint32_t& list, uint8_t nibbles, uint8_t changed, const Visit& visit, const Knowledge& knowledge) {
  bool merged = false;
  int length = 0;
  for (uint32_t* link = &list; *link != 0;) {
    Entry& entry = entries_[*link];
    Visit& earlier = entry.visit;
    if (earlier.agent == visit.agent && earlier.effect == visit.effect && entry.nibbles == nibbles &&
        earlier.engine == visit.engine && (visit.effect != Effect::Write || changed == 0)) {
      // A warp's new access stands in for its old ones of the same kind, where it follows them.
      const bool follows = (earlier.lanes & ~visit.lanes) == 0 ||
                           (visit.engine == Engine::Thread && earlier.time <= knowledge.converged());
      if (!merged && (follows || earlier.time == visit.time)) {
        const LaneMask lanes = follows ? visit.lanes : earlier.lanes | visit.lanes;
        earlier = visit;
        earlier.lanes = lanes;
        if (visit.effect != Effect::Write) return;
        merged = true;
      } else {
        earlier.lanes &= ~visit.lanes;
      }
    } else if (visit.effect == Effect::Write) {
      entry.nibbles &= ~changed;
      if ((entry.nibbles & nibbles) != 0 && unordered(earlier, visit, knowledge, true) == 0) entry.nibbles &= ~nibbles;
    }
    if (entry.nibbles != 0 && earlier.lanes != 0 && (++length < kMaxEntriesOfWord || entry.next == 0)) {
      link = &entry.next;
    } else {
      const uint32_t dropped = *link;
      *link = entry.next;
      entry.next = free_;
      free_ = dropped;
    }
  }
  if (merged) return;
  if (free_ == 0) {
    free_ = static_cast<uint32_t>(entries_.size());
    entries_.emplace_back();
  }
  const uint32_t added = free_;
  free_ = entries_[added].next;
  entries_[added] = {visit, list, nibbles};
  list = added;
}

std::optional<Conflict> History::check(const Nibbles& span, const Visit& visit, const Knowledge& knowledge,
                                       bool remember) {
  const auto skipped = static_cast<int>(span.first % kWordNibbles);
  uint64_t nibbles = ((uint64_t{1} << span.count) - 1) << skipped;
  uint64_t changed = (uint64_t{span.changed} << skipped) & nibbles;
  for (uint64_t word = span.first / kWordNibbles; nibbles != 0; ++word) {
    uint32_t& list = head(word);
    if (auto conflict = check_word(list, nibbles & 0xFF, changed & 0xFF, visit, knowledge)) return conflict;
    if (remember) record(list, nibbles & 0xFF, changed & 0xFF, visit, knowledge);
    nibbles >>= kWordNibbles;
    changed >>= kWordNibbles;
  }
  return std::nullopt;
}

}  // namespace tw::sim
