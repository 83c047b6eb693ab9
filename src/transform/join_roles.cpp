#include "transform/join_roles.h"

#include <algorithm>

#include "analysis/teams.h"
#include "analysis/uniformity.h"
#include "ir/walk.h"

namespace tw {
namespace {

class RoleJoiner {
 public:
  explicit RoleJoiner(const Kernel& kernel) : uniformity_(kernel), mbarriers_(mbarriers_of(kernel.body)) {
    for (const auto& [team, statements] : statements_by_team(kernel)) effects_[team] = effects_of(statements);
    find_split_teams(kernel.body, ThreadRange::of(kernel), false);
  }

  [[nodiscard]] Block walk(const Block& block, ThreadRange team) const {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* role = as<Role>(stmt);
      const bool enters = role != nullptr || (is_branch_or_loop(stmt) && uniformity_.has_uniform_control(stmt));
      if (!enters && needs_whole_team(stmt, team)) result.push_back(make_stmt(Barrier{}, stmt->span));
      result.push_back(!enters ? stmt : map_blocks(stmt, [&](const Block& body) {
        return walk(body, role != nullptr ? ThreadRange::of(*role) : team);
      }));
    }
    return result;
  }

 private:
  static bool is_branch_or_loop(const Stmt& stmt) {
    return as<If>(stmt) != nullptr || as<For>(stmt) != nullptr || as<While>(stmt) != nullptr;
  }

  void find_split_teams(const Block& block, ThreadRange team, bool diverged) {
    for (const Stmt& stmt : block) {
      const bool diverges = diverged || !uniformity_.has_uniform_control(stmt);
      if (is_wait(stmt)) {
        if (diverges) split_.insert(team);
        waiting_.insert(team);
      }
      const auto* role = as<Role>(stmt);
      for_each_block(stmt, [&](const Block& body) {
        find_split_teams(body, role != nullptr ? ThreadRange::of(*role) : team, diverges);
      });
    }
  }

  [[nodiscard]] bool needs_whole_team(const Stmt& stmt, ThreadRange team) const {
    const auto is_part = [&](ThreadRange other) { return other != team && team.contains(other); };
    const bool is_split = split_.contains(team);
    if (!is_split && std::ranges::none_of(waiting_, is_part)) return false;
    const bool is_collective = as<Parallel>(stmt) != nullptr || has_region(stmt);
    const Effects own = effects_of(stmt);
    const auto clashes = [&](const Buffer& buffer) {
      if (buffer->scope == Scope::Local || mbarriers_.contains(buffer)) return false;
      return std::ranges::any_of(effects_, [&](const auto& other) {
        return (is_split || other.first != team) &&
               (other.second.writes.contains(buffer) || (own.writes.contains(buffer) && other.second.touches(buffer)));
      });
    };
    return is_collective || std::ranges::any_of(own.touched(), clashes);
  }

  Uniformity uniformity_;
  BufferSet mbarriers_;
  std::map<ThreadRange, Effects> effects_;
  std::set<ThreadRange> waiting_;
  /// Those in which some threads wait and others do not, outside any smaller role.
  std::set<ThreadRange> split_;
};

/// An allocation makes its tile undefined, which threads that come late must not do to a role that is using it.
Block with_tiles_first(const Block& block) {
  Block result;
  BufferSet tiles;
  const Block rest = rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* allocation = as<Allocate>(stmt);
    if (allocation == nullptr || allocation->buffer->scope == Scope::Local) return std::nullopt;
    if (tiles.insert(allocation->buffer).second) result.push_back(stmt);
    return Block{};
  });
  append(result, rest);
  return result;
}

}  // namespace

Kernel join_roles(const Kernel& kernel) {
  if (!holds<Role>(kernel.body) && mbarriers_of(kernel.body).empty()) return kernel;
  Kernel result = kernel;
  result.body = RoleJoiner(kernel).walk(kernel.body, ThreadRange::of(kernel));
  if (any_of(kernel.body, is_wait)) result.body = with_tiles_first(result.body);
  return result;
}

}  // namespace tw
