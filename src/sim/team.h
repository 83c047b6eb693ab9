#pragma once

#include <string>

#include "sim/state.h"

namespace tw::sim {

/// Threads that run in step where their paths agree: one warp of a lowered kernel, or a whole block of an unlowered
/// one.
class Team {
 public:
  Team(ThreadBlock& block, int first_warp, int warps);

  enum class Progress : uint8_t { None, Some, Polling };
  /// Runs until all threads have left or wait, or until a loop that may be polling has had its share of time.
  Progress run();

  [[nodiscard]] bool finished() const { return strands_.empty(); }
  [[nodiscard]] bool waits_for_grid() const;

  struct Wait {
    const ThreadBlock* block = nullptr;
    const Command* command = nullptr;
    std::string reason;
    std::vector<int> threads;
  };
  /// Requires: no thread can run.
  [[nodiscard]] std::vector<Wait> waits() const;

 private:
  using Masks = std::array<LaneMask, kMaxThreads / kLanes>;

  /// Threads that are at the same command.
  struct Strand {
    uint32_t next = 0;
    Masks lanes{};
    /// They pass `next` when this is over.
    SharedMeeting meeting;
    /// They try `next` again when the cluster's count of events is no longer this.
    uint64_t stalled_at = 0;
    bool yielded = false;
  };

  [[nodiscard]] Warp& warp(int index) const { return *warps_[index]; }
  [[nodiscard]] int size() const { return static_cast<int>(warps_.size()); }
  void leave_meetings();
  void merge_strands();
  Strand* choose();
  void step(Strand& strand);
  void branch(Strand& strand);
  void perform_all(Strand& strand);
  void deal() const;
  /// Moves the lanes of `part` to a strand of their own.
  void split(Strand& strand, const Masks& part, uint32_t next, uint64_t stalled_at, SharedMeeting meeting = nullptr);

  ThreadBlock& block_;
  std::vector<Warp*> warps_;
  std::vector<Strand> strands_;
  /// Strands that the current command has split off, and its turns.
  std::vector<Strand> forks_;
  std::vector<Turn> turns_;
  uint32_t steps_ = 0;
  uint32_t laps_ = 0;
  bool polling_ = false;
};

}  // namespace tw::sim
