#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>

#include "analysis/effects.h"

// A team is the threads that run a statement together: those of the innermost role around it, or else the block's.

namespace tw {

struct ThreadRange {
  int first = 0;
  int count = 0;

  static ThreadRange of(const Role& role) { return {role.first, role.count}; }
  static ThreadRange of(const Kernel& kernel) { return {0, kernel.threads}; }
  [[nodiscard]] int end() const { return first + count; }
  [[nodiscard]] bool contains(const ThreadRange& other) const { return first <= other.first && other.end() <= end(); }
  [[nodiscard]] bool overlaps(const ThreadRange& other) const { return first < other.end() && other.first < end(); }
  auto operator<=>(const ThreadRange&) const = default;
};

/// A bit for each thread of a block.
using ThreadSet = std::bitset<1024>;

/// Those of the first `threads` for which the condition holds. Nothing if it depends on anything but `thread`.
std::optional<ThreadSet> threads_where(const Expr& condition, const Var& thread, int threads);

/// Every statement but roles, with its team. Branches and sequential loops come without their bodies, which follow.
void visit_by_team(const Block& block, ThreadRange team, const std::function<void(const Stmt&, ThreadRange)>& visitor);
/// The statements that `visit_by_team` gives each team.
std::map<ThreadRange, Block> statements_by_team(const Kernel& kernel);
/// The teams that touch each buffer.
std::map<Buffer, std::set<ThreadRange>, ByCreation> teams_by_buffer(const Kernel& kernel);
Block without_roles(const Block& block);

/// The statement itself is an arrival on an mbarrier or a numbered barrier.
bool is_arrival(const Stmt& stmt);
/// The statement itself is a wait on one of those.
bool is_wait(const Stmt& stmt);
/// The buffers that the block initialises as mbarriers.
BufferSet mbarriers_of(const Block& block);
/// Whether the program orders its roles itself: by waits, or by a loop in a role that may poll memory.
bool orders_its_roles(const Kernel& kernel);

}  // namespace tw
