#pragma once

#include <vector>

#include "targets/ascend/sync/outline.h"

namespace tw::ascend {

/// One way to order two pipes, placed by nodes of an `Outline`. `set_after` and `wait_before` lie in one block, so
/// whatever runs one signal runs the other, and a jump out from between them runs the second on its way.
struct PipeFlag {
  enum class Kind : uint8_t {
    /// Set, and later waited for.
    Forward,
    /// The right to use a buffer: waited for, and later given back by a set. It is first set before the loop `scope`,
    /// and last waited for after it. With a rotation there is one for each slot.
    Token,
    /// Set and waited for at once, before `wait_before`.
    Immediate,
    /// No flag, but a barrier of pipe `from` before `wait_before`.
    Barrier,
    /// The same, after `set_after`.
    TrailingBarrier,
  };

  Kind kind = Kind::Forward;
  Pipe from = Pipe::All;
  Pipe to = Pipe::All;
  int set_after = 0;
  int wait_before = 0;
  int scope = 0;
  Rotation rotation;
  /// The first of `rotation.period` ids.
  int id = 0;

  [[nodiscard]] bool is_barrier() const { return from == to; }
  [[nodiscard]] bool has_event_of(const PipeFlag& other) const {
    return !is_barrier() && from == other.from && to == other.to;
  }
};

using PipeFlags = std::vector<PipeFlag>;

struct FlagSignal {
  static constexpr int kCurrentSlot = -1;

  Signal::Kind kind = Signal::Kind::Set;
  size_t flag = 0;
  int slot = kCurrentSlot;
};

/// The signals around each node.
struct SignalPlan {
  SignalPlan(const Outline& outline, const PipeFlags& flags);

  std::vector<std::vector<FlagSignal>> before;
  std::vector<std::vector<FlagSignal>> after;
};

/// Gives ids to the flags that have the event of `sample`. Returns false if there are too few.
bool assign_ids(const Outline& outline, PipeFlags& flags, const PipeFlag& sample);

/// Makes the flags with the event of `sample` need fewer ids, at the price of some overlap.
void economize_ids(const Outline& outline, PipeFlags& flags, const PipeFlag& sample);

/// The outlined statement with the signals in it.
Stmt with_signals(const Outline& outline, const PipeFlags& flags);

}  // namespace tw::ascend
