#pragma once

#include <memory>
#include <vector>

#include "sim/lanes.h"

// Happens-before, by vector clocks. One counter gives the time of every event in a launch, and advances whenever a
// thread synchronises. A clock says, for each agent, up to which time that agent's accesses are known to be over.
//
// A thread is several agents, one for each channel, since its asynchronous operations end later than its ordinary ones.
// For example, `cp.async.wait_group` raises the thread's own `Copy` entry to the time of the group's commit; a barrier
// then passes that entry on like any other. Each mbarrier is one more agent, which stands for the TMA loads that signal
// it.

namespace tw::sim {

using Time = int32_t;
using Agent = int64_t;

enum class Channel : uint8_t {
  Ordinary,
  Copy,
  /// The part of the two above that a proxy fence has followed.
  FencedOrdinary,
  FencedCopy,
  /// The reading of shared memory by TMA stores.
  BulkRead,
  /// Their writing of global memory.
  BulkWrite,
  /// Only a warpgroup's first thread uses it.
  Wgmma,
};
constexpr int kChannels = 7;

constexpr Channel fenced(Channel channel) {
  return channel == Channel::Ordinary ? Channel::FencedOrdinary : Channel::FencedCopy;
}

class Clock {
 public:
  [[nodiscard]] Time operator[](Agent agent) const {
    const auto index = static_cast<size_t>(agent - first_);
    return index < times_.size() ? times_[index] : 0;
  }
  void raise(Agent agent, Time time);
  void join(const Clock& other);

 private:
  void cover(Agent begin, Agent end);

  Agent first_ = 0;
  std::vector<Time> times_;
};

using SharedClock = std::shared_ptr<const Clock>;

/// What each lane of one warp knows to be over. Lanes that have synchronised alike share one clock, and what they know
/// of their own warp is kept apart from it, so that synchronising a warp copies no clock.
class Knowledge {
 public:
  /// A cluster's agents start at `cluster`, and are numbered by channel, then by thread. This warp's lane 0 is thread
  /// `first` of its `threads`.
  Knowledge(Agent cluster, int threads, int first);

  /// The agent of lane 0.
  [[nodiscard]] Agent agent(Channel channel) const { return cluster_ + offset(channel) + first_; }
  /// The distance from an agent of the first channel to the same thread's in `channel`.
  [[nodiscard]] Agent offset(Channel channel) const { return static_cast<Agent>(channel) * threads_; }
  /// Those of `lanes`, counted from `first` in `channel`, whose accesses at `time` are not known to `observer` to be
  /// over.
  [[nodiscard]] LaneMask unknown(int observer, Channel channel, Agent first, LaneMask lanes, Time time) const;
  [[nodiscard]] const Clock& clock(int lane) const;
  /// All lanes know of each other's ordinary accesses up to this time.
  [[nodiscard]] Time converged() const { return common_[0][0]; }

  /// The lane learns that its own operations in `channel` up to `time` are over.
  void complete(int lane, Channel channel, Time time);
  void converge(Time now);
  void release(LaneMask lanes, Time now, Clock& into) const;
  void acquire(LaneMask lanes, const Clock& clock);
  /// The same as `acquire`, for a clock that these lanes have just released into.
  void adopt(LaneMask lanes, const SharedClock& clock);
  void learn(LaneMask lanes, Agent agent, Time time);
  void fence_proxy(LaneMask lanes, Time now);

 private:
  struct View {
    LaneMask lanes = 0;
    SharedClock clock;
  };
  using Table = std::array<std::array<Time, kLanes>, kChannels>;

  template <class Change>
  void update(LaneMask lanes, const Change& change);

  Agent cluster_;
  int threads_;
  int first_;
  /// They partition the lanes.
  std::vector<View> views_;
  /// What each lane knows of itself, and what all of them know of it.
  Table own_{};
  Table common_{};
};

}  // namespace tw::sim
