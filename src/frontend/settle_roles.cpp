#include <algorithm>
#include <numeric>

#include "analysis/statements.h"
#include "analysis/teams.h"
#include "analysis/uniformity.h"
#include "frontend/roles.h"

namespace tw::frontend {
namespace {

constexpr int kWarpThreads = 32;

const Role* as_mark(const Stmt& stmt) {
  const auto* role = as<Role>(stmt);
  return role != nullptr && role->count == 0 ? role : nullptr;
}

bool is_collective(const Stmt& stmt) {
  return as<Parallel>(stmt) != nullptr ||
         (has_region(stmt) && as<AsyncCopy>(stmt) == nullptr && !one_thread_can_run(stmt));
}

ThreadSet first_threads(int count) { return ~ThreadSet() >> (ThreadSet().size() - count); }
bool is_one_run(const ThreadSet& threads) { return (threads & ~(threads << 1)).count() == 1; }

ThreadRange range_of(const ThreadSet& threads) {
  int first = 0;
  while (!threads[first]) ++first;
  return {first, static_cast<int>(threads.count())};
}

bool is_made_of(const ThreadSet& threads, int unit) {
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    if (threads[thread] != threads[thread - thread % unit]) return false;
  }
  return true;
}

/// Turns branches into roles. Until `place_roles`, the `first` of a role is its index in `sets_`.
class RoleFinder {
 public:
  RoleFinder(const Builder& builder, Kernel& kernel)
      : builder_(builder),
        kernel_(kernel),
        block_(first_threads(kernel.threads)),
        is_explicit_(holds<Role>(kernel.body) || !mbarriers_of(kernel.body).empty()) {}

  void run() {
    kernel_.body = convert(kernel_.body, block_, nullptr);
    if (!sets_.empty()) place_roles();
  }

 private:
  /// Budgets that the block holds go to `role`.
  Block convert(const Block& block, const ThreadSet& team, Role* role) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const Role* mark = as_mark(stmt)) {
        take_budget(*mark, role, stmt->span);
      } else if (as<GridBarrier>(stmt) != nullptr && team != block_) {
        refuse(stmt->span, "T.sync_grid needs every thread of the block, so it cannot be inside a role");
      } else if (const std::optional<Block> roles = as_roles(stmt, team)) {
        append(result, *roles);
      } else if (as<Parallel>(stmt) != nullptr) {
        result.push_back(stmt);
      } else {
        result.push_back(map_blocks(stmt, [&](const Block& body) { return convert(body, team, role); }));
      }
    }
    return result;
  }

  void take_budget(const Role& mark, Role* role, const Span& span) {
    if (mark.registers == 0) return;
    if (role != nullptr) {
      role->registers = std::max(role->registers, mark.registers);
    } else if (mark.name.empty()) {
      refuse(span, "T.set_max_nreg moves registers between warp groups, so it must be inside a role such as T.ws(0)");
    } else {
      side_budgets_[mark.name] = mark.registers;
    }
  }

  [[nodiscard]] bool needs_role(const Block& side, const ThreadSet& team) const {
    return any_of(side, [&](const Stmt& stmt) {
      if (as_mark(stmt) != nullptr || is_collective(stmt) || as<AsyncCopy>(stmt) != nullptr) return true;
      // Without roles or mbarriers, these have a meaning for a thread on its own, or are mistakes.
      return is_explicit_ && (has_region(stmt) || (as<Barrier>(stmt) != nullptr && !as<Barrier>(stmt)->id) ||
                              (team == block_ && is_wait(stmt)));
    });
  }

  [[nodiscard]] static bool can_be_role(const Block& side, const ThreadSet& threads) {
    if (jumps_out(side)) return false;
    if (threads.count() == 1) return holds<AsyncCopy>(side) && !any_of(side, is_collective);
    return is_made_of(threads, is_one_run(threads) ? kWarpThreads : kGroupThreads);
  }

  /// The roles that a branch stands for, if it does.
  std::optional<Block> as_roles(const Stmt& stmt, const ThreadSet& team) {
    const auto* found = as<If>(stmt);
    if (found == nullptr || (!needs_role(found->then, team) && !needs_role(found->otherwise, team)))
      return std::nullopt;
    const If branch = thread_test_first(*found, stmt->span);
    const std::optional<ThreadSet> passing = who_passes(branch.condition);
    if (!passing) return std::nullopt;
    const ThreadSet taken = *passing & team;
    const Role* mark = branch.then.empty() ? nullptr : as_mark(branch.then[0]);
    if (mark != nullptr && mark->registers == 0) {
      if (taken.none()) refuse(stmt->span, "no thread of {} gets here: it is inside another role", mark->name);
      if (jumps_out(branch.then))
        refuse(stmt->span, "`break` and `continue` cannot leave {}; put the loop inside it", mark->name);
      return role_of(branch.then, taken, mark->name, stmt->span);
    }
    if ((taken == team || taken.none()) && !any_of(Block{stmt}, as_mark)) return std::nullopt;

    const std::array<std::tuple<const Block&, ThreadSet, Expr>, 2> sides{
        {{branch.then, taken, branch.condition}, {branch.otherwise, team & ~taken, negation(branch.condition)}}};
    Block result;
    for (const auto& [side, threads, condition] : sides) {
      if (side.empty() || threads.none()) continue;
      const bool is_elif = side.size() == 1 && as<If>(side[0]) != nullptr;
      if (const std::optional<Block> inner = is_elif ? as_roles(side[0], threads) : std::nullopt;
          inner && std::ranges::all_of(*inner, [](const Stmt& part) { return as<Role>(part) != nullptr; })) {
        append(result, *inner);
      } else if (can_be_role(side, threads)) {
        append(result, role_of(side, threads,
                               fmt::format("the `{}` of line {}", &side == &branch.then ? "if" : "else",
                                           stmt->span ? stmt->span->line : 0),
                               stmt->span));
      } else if (needs_role(side, team) || jumps_out(side)) {
        return std::nullopt;
      } else {
        result.push_back(when(condition, side, stmt->span));
      }
    }
    return result;
  }

  [[nodiscard]] std::optional<ThreadSet> who_passes(const Expr& condition) const {
    return threads_where(builder_.expand(condition), kernel_.thread, kernel_.threads);
  }

  /// `if tx == 0 and k < n` as a test of the thread around a test of the rest.
  [[nodiscard]] If thread_test_first(const If& branch, const Span& span) const {
    const Expr whole = builder_.expand(branch.condition);
    if (!branch.otherwise.empty() || !uses(whole, kernel_.thread)) return branch;
    Expr who = boolean(true);
    Expr rest = boolean(true);
    for (const Expr& term : conjuncts(whole)) {
      Expr& part = who_passes(term) ? who : rest;
      part = both(part, term);
    }
    return is_true(rest) || is_true(who) ? branch : If{who, {when(rest, branch.then, span)}, {}};
  }

  Block role_of(const Block& body, const ThreadSet& threads, const std::string& name, const Span& span) {
    Role role{.name = name, .count = static_cast<int>(threads.count())};
    role.body = convert(body, threads, &role);
    role.first = static_cast<int>(std::ranges::find(sets_, threads) - sets_.begin());
    if (role.first == std::ssize(sets_)) sets_.push_back(threads);
    return {make_stmt(std::move(role), span)};
  }

  /// The set as the hardware numbers it, if its warp group `g` plays the program's `order[g]`.
  [[nodiscard]] static ThreadSet reordered(const ThreadSet& threads, const std::vector<int>& order) {
    const ThreadSet group = first_threads(kGroupThreads);
    ThreadSet result = threads >> order.size() * kGroupThreads << order.size() * kGroupThreads;
    for (size_t g = 0; g < order.size(); ++g)
      result |= (threads >> static_cast<size_t>(order[g]) * kGroupThreads & group) << g * kGroupThreads;
    return result;
  }

  /// A role is a run of threads, so groups that it names with gaps are renumbered to stand together.
  void place_roles() {
    std::vector<int> order(kernel_.threads / kGroupThreads);
    std::iota(order.begin(), order.end(), 0);
    while (!std::ranges::all_of(sets_, [&](const ThreadSet& set) { return is_one_run(reordered(set, order)); })) {
      if (!std::ranges::next_permutation(order).found) {
        refuse(kernel_.span,
               "no order of the warp groups puts those of each role side by side; use fewer combinations in T.ws");
      }
    }
    Expr thread = kernel_.thread;
    for (int g = 0; g < std::ssize(order); ++g) {
      if (order[g] != g)
        thread = select(eq(kernel_.thread / kGroupThreads, g), kernel_.thread + (order[g] - g) * kGroupThreads, thread);
    }
    kernel_.body = rewrite(substitute(kernel_.body, {{kernel_.thread, thread}}), [&](const Stmt& stmt) {
      return as<Role>(stmt) != nullptr ? std::optional(Block{placed(stmt, order)}) : std::nullopt;
    });
  }

  [[nodiscard]] Stmt placed(const Stmt& stmt, const std::vector<int>& order) const {
    Role role = *as<Role>(stmt);
    const ThreadSet& threads = sets_[role.first];
    role.first = range_of(reordered(threads, order)).first;
    const bool multiplies = any_of(kernel_.body, [&](const Stmt& other) {
      return as<Role>(other) != nullptr && (sets_[as<Role>(other)->first] & threads).any() &&
             holds<Gemm>(as<Role>(other)->body);
    });
    const auto budget = side_budgets_.find(multiplies ? "consumer" : "producer");
    if (role.registers == 0 && budget != side_budgets_.end() && is_made_of(threads, kGroupThreads))
      role.registers = budget->second;
    return make_stmt(std::move(role), stmt->span);
  }

  const Builder& builder_;
  Kernel& kernel_;
  ThreadSet block_;
  bool is_explicit_;
  std::vector<ThreadSet> sets_;
  std::map<std::string, int> side_budgets_;
};

/// A fragment lives in the registers of one team. Statements outside any role that touch a role's fragment join it.
class FragmentOwners {
 public:
  explicit FragmentOwners(Kernel& kernel) : kernel_(kernel) {}

  void run() {
    for (Block before; before != kernel_.body;) {
      before = kernel_.body;
      claim(before, nullptr);
      kernel_.body = adopt(before);
    }
  }

 private:
  void claim(const Block& block, const Stmt& role) {
    for (const Stmt& stmt : block) {
      for (const Buffer& buffer : role ? own_effects(stmt).touched() : BufferSet()) {
        if (buffer->scope != Scope::Fragment) continue;
        const Role& owner = *as<Role>(owners_.try_emplace(buffer, role).first->second);
        if (ThreadRange::of(owner) == ThreadRange::of(*as<Role>(role))) continue;
        refuse(stmt->span,
               "the fragment '{}' lives in the registers of {}, so {} cannot use it; give each role its own fragment, "
               "and pass values through shared memory",
               buffer->name, owner.name, as<Role>(role)->name);
      }
      if (as<Parallel>(stmt) != nullptr) continue;
      for_each_block(stmt, [&](const Block& body) { claim(body, as<Role>(stmt) != nullptr ? stmt : role); });
    }
  }

  Block adopt(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      const BufferSet touched = own_effects(stmt).touched();
      const auto owned = std::ranges::find_if(touched, [&](const Buffer& buffer) {
        return owners_.contains(buffer) && as<Role>(owners_.at(buffer))->count != kernel_.threads;
      });
      if (owned != touched.end()) {
        append(result, joined(stmt, *owned));
      } else if (as<Role>(stmt) != nullptr || as<Parallel>(stmt) != nullptr) {
        result.push_back(stmt);
      } else {
        result.push_back(map_blocks(stmt, [&](const Block& body) { return adopt(body); }));
      }
    }
    return result;
  }

  [[nodiscard]] Block joined(const Stmt& stmt, const Buffer& fragment) const {
    const Role& owner = *as<Role>(owners_.at(fragment));
    if (as<Parallel>(stmt) == nullptr && !has_region(stmt)) {
      refuse(stmt->span, "the fragment '{}' lives in the registers of {}; move this statement into that role",
             fragment->name, owner.name);
    }
    const Stmt role = make_stmt(Role{owner.name, owner.first, owner.count, 0, {stmt}}, stmt->span);
    // As it was written outside the roles, it comes after all that they did before, and before all that follows.
    const Effects effects = effects_of(stmt);
    for (const auto& [team, statements] : statements_by_team(kernel_)) {
      if (team.count == kernel_.threads || ThreadRange::of(owner).contains(team)) continue;
      const Effects other = effects_of(statements);
      const auto clashes = [&](const Buffer& buffer) {
        return buffer->scope != Scope::Local &&
               (other.writes.contains(buffer) || (effects.writes.contains(buffer) && other.touches(buffer)));
      };
      const Stmt barrier = make_stmt(Barrier{}, stmt->span);
      if (std::ranges::any_of(effects.touched(), clashes)) return {barrier, role, barrier};
    }
    return {role};
  }

  Kernel& kernel_;
  std::map<Buffer, Stmt, ByCreation> owners_;
};

}  // namespace

void settle_roles(const Builder& builder, Kernel& kernel) {
  RoleFinder(builder, kernel).run();
  if (holds<Role>(kernel.body)) FragmentOwners(kernel).run();
}

}  // namespace tw::frontend
