#pragma once

#include <vector>

#include "targets/ascend/sync/flags.h"

namespace tw::ascend {

/// On some path, node `later` may start before a conflicting access of node `earlier` is complete.
struct Hazard {
  int earlier = 0;
  int later = 0;
  /// Only when the two belong to different steps of a loop.
  bool is_carried = false;
};

/// Finds the hazards that a set of flags leaves, by following every path through the outline.
///
/// For each pipe, and each flag that is raised, it tracks the accesses that are not known to be complete there. An
/// access is told apart by its slot, since loops are unrolled to their period, and by the outermost loop that has
/// moved on since, which is what `may_meet` asks. A set copies its pipe's knowledge, and a wait adds the flag's.
class HazardFinder {
 public:
  HazardFinder(const Outline& outline, const Job& job);

  /// Those within one pipe, or those between pipes: first the ones within a step, then by `later`, then the nearest.
  [[nodiscard]] std::vector<Hazard> find(const PipeFlags& flags, bool within_pipe) const;

 private:
  class Walk;
  /// A set of past accesses: for each age, a bit for each variant of each node. An age is the depth of the outermost
  /// loop that has moved on, or the last one if none has.
  using Bits = std::vector<uint64_t>;

  void find_conflicts(int earlier, int later, const Job& job);
  void insert(Bits& bits, size_t age, size_t variant) const;

  const Outline& outline_;
  size_t ages_ = 1;
  size_t words_ = 0;
  /// For each node, the number of its first variant; and for each variant, its node.
  std::vector<size_t> first_variant_;
  std::vector<int> node_of_;
  /// For each variant, what it must come after.
  std::vector<Bits> conflicts_;
  std::vector<Bits> of_pipe_;
  /// For each loop, the variants inside it, in one age's words.
  std::vector<Bits> inside_;
};

}  // namespace tw::ascend
