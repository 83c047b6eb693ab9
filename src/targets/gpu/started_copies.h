#pragma once

#include "analysis/teams.h"

// For placing barriers. A copy that the program has started accesses memory until the program waits for it, so a
// barrier before that wait would order nothing.

namespace tw::gpu {

class StartedCopies {
 public:
  StartedCopies() = default;
  explicit StartedCopies(const Kernel& kernel);

  /// The block without its copies, and with all those that a wait may end in the place of that wait.
  [[nodiscard]] Block at_their_waits(const Block& block) const;
  /// A team that arrives at an mbarrier on which no copy lands, and waits for it, hands back its own stages. These are
  /// the tiles that TMA may then refill without a block barrier, if the statement is such a wait.
  [[nodiscard]] BufferSet tiles_freed_by(const Stmt& stmt, ThreadRange team) const;

 private:
  Block by_cp_async_;
  Block stores_;
  /// Only TMA writes them.
  BufferSet stages_;
  std::map<ThreadRange, BufferSet> hand_backs_;
};

}  // namespace tw::gpu
