#pragma once

#include <optional>
#include <unordered_map>

#include "sim/clock.h"

namespace tw::sim {

/// What made an access.
enum class Engine : uint8_t { Thread, CpAsync, TensorLoad, TensorStore, Wgmma };
enum class Effect : uint8_t { Read, Write, Atomic };

/// An access by some lanes of one warp.
struct Visit {
  /// Lane 0's agent in the engine's channel. For a TMA load, its mbarrier's, less the lane.
  Agent agent = 0;
  LaneMask lanes = 0;
  Time time = 0;
  uint32_t command = 0;
  /// Counted over the cluster.
  uint16_t warp = 0;
  Engine engine = Engine::Thread;
  Effect effect = Effect::Read;
};

Channel channel_of(Engine engine, Effect effect);

struct Conflict {
  Visit earlier;
  int lane = 0;
  /// The two are ordered, but lack a proxy fence between them.
  bool unfenced = false;
};

/// The accesses of one memory that later ones may still race with.
class History {
 public:
  /// A run of at most 32 nibbles.
  struct Nibbles {
    uint64_t first = 0;
    int count = 0;
    /// For a write, a bit for each nibble of the elements whose value it changes. The others race with atomics only.
    uint32_t changed = ~uint32_t{0};
  };

  explicit History(bool global) : global_(global) {}

  /// Checks one lane's access against the earlier ones, given what that lane knows, and remembers it if asked to.
  [[nodiscard]] std::optional<Conflict> check(const Nibbles& span, const Visit& visit, const Knowledge& knowledge,
                                              bool remember = true);
  /// Everything up to `time` is over for everybody, except the writing of TMA stores.
  void settle(Time time) { settled_ = time; }
  /// Bounds the memory in use, at the price of missing races with older accesses.
  void forget_if_full();

 private:
  static constexpr size_t kPageWords = 1024;
  /// Each word of four bytes has a list of these, the newest first. Index 0 ends a list.
  struct Entry {
    Visit visit;
    uint32_t next = 0;
    uint8_t nibbles = 0;
  };
  using Page = std::array<uint32_t, kPageWords>;

  uint32_t& head(uint64_t word);
  [[nodiscard]] LaneMask unordered(const Visit& earlier, const Visit& visit, const Knowledge& knowledge,
                                   bool with_fence) const;
  std::optional<Conflict> check_word(uint32_t list, uint8_t nibbles, uint8_t changed, const Visit& visit,
                                     const Knowledge& knowledge) const;
  void record(uint32_t& list, uint8_t nibbles, uint8_t changed, const Visit& visit, const Knowledge& knowledge);

  bool global_;
  Time settled_ = 0;
  std::unordered_map<uint64_t, Page> pages_;
  uint64_t recent_number_ = 0;
  Page* recent_page_ = nullptr;
  std::vector<Entry> entries_{1};
  uint32_t free_ = 0;
};

}  // namespace tw::sim
