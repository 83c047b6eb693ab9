#include "analysis/path.h"

#include "analysis/uniformity.h"

namespace tw {
namespace {

/// Larger snapshots stay opaque, which keeps a chain of them cheap.
constexpr uint32_t kMaxExpandedSize = 128;

bool ends_in_jump(const Block& block) {
  return !block.empty() && (as<Break>(block.back()) != nullptr || as<Continue>(block.back()) != nullptr);
}

class Walker {
 public:
  using Visitor = std::function<void(const Stmt&, const Facts&, const Path&)>;

  Walker(const Kernel& kernel, const Visitor& visitor) : visitor_(visitor), thread_(kernel.thread) {
    for (size_t d = 0; d < kernel.block_vars.size(); ++d) {
      path_.indices.push_back({kernel.block_vars[d], integer(0), kernel.grid[d], kernel.span});
    }
    enter_threads(0, kernel.threads, kernel.span);
  }

  void walk(const Block& block, Facts facts) {
    for (const Stmt& stmt : block) {
      visitor_(stmt, facts, path_);
      for (const Var& var : defined_vars(stmt)) path_.snapshots.erase(var);
      for_each_block(stmt, [&](const Block& body) { walk_inside(stmt, body, facts); });
      step_over(stmt);
      facts.step_over(stmt);
    }
  }

 private:
  void enter_threads(int first, int count, const Span& span) {
    path_.first_thread = first;
    path_.threads = count;
    path_.indices.push_back({thread_, integer(first), integer(first + count), span});
  }

  void step_over(const Stmt& stmt) {
    if (const auto* let = as<Let>(stmt); let != nullptr && !let->value->reads_memory) {
      Expr value = path_.expand(let->value);
      if (value->size <= kMaxExpandedSize) path_.snapshots[let->var] = std::move(value);
    } else if (const auto* branch = as<If>(stmt)) {
      step_over_jumps(branch->then, negation(branch->condition), stmt->span);
      step_over_jumps(branch->otherwise, branch->condition, stmt->span);
    }
  }

  void step_over_jumps(const Block& side, const Expr& avoided, const Span& span) {
    if (!jumps_out(side)) return;
    path_.guards.push_back({ends_in_jump(side) ? avoided : either(avoided, make_var("stays", DType::Bool)), span});
  }

  /// Adds to the path what leads into `body`. False if nothing does.
  bool enter(const Stmt& stmt, const Block& body, const Facts& facts) {
    Expr condition = boolean(true);
    if (const auto* branch = as<If>(stmt)) {
      condition = &body == &branch->then ? branch->condition : negation(branch->condition);
      if (!facts.proves(condition)) path_.guards.push_back({condition, stmt->span});
    } else if (const auto* repeat = as<While>(stmt)) {
      condition = repeat->condition;
      path_.guards.push_back({condition, stmt->span});
    } else if (const auto* loop = as<For>(stmt)) {
      condition = lt(loop->begin, loop->end);
      path_.indices.push_back({loop->var, loop->begin, loop->end, stmt->span, !jumps_out(body)});
    } else if (const auto* parallel = as<Parallel>(stmt)) {
      for (size_t d = 0; d < parallel->vars.size(); ++d) {
        condition = both(condition, lt(0, parallel->extents[d]));
        path_.indices.push_back({parallel->vars[d], integer(0), parallel->extents[d], stmt->span});
      }
    } else if (const auto* role = as<Role>(stmt)) {
      enter_threads(role->first, role->count, stmt->span);
    }
    return !is_false(facts.simplify(condition));
  }

  void walk_inside(const Stmt& stmt, const Block& body, const Facts& facts) {
    if (body.empty()) return;
    const size_t indices = path_.indices.size();
    const size_t guards = path_.guards.size();
    const auto executors = std::tuple(path_.first_thread, path_.threads);
    if (enter(stmt, body, facts)) walk(body, facts.inside(stmt, body));
    path_.indices.resize(indices);
    path_.guards.resize(guards);
    std::tie(path_.first_thread, path_.threads) = executors;
  }

  const Visitor& visitor_;
  Var thread_;
  Path path_;
};

}  // namespace

Substitution Path::corner(const std::function<bool(const Var&)>& wants_last) const {
  Substitution values;
  for (const Index& index : indices) {
    const std::optional<int64_t> begin = as_int(substitute(expand(index.begin), values));
    const std::optional<int64_t> end = as_int(substitute(expand(index.end), values));
    if (!begin || !end || *begin >= *end) continue;
    values[index.var] = integer(index.complete && wants_last(index.var) ? *end - 1 : *begin, index.var->dtype);
  }
  return values;
}

void visit_with_paths(const Function& function, const Kernel& kernel,
                      const std::function<void(const Stmt&, const Facts&, const Path&)>& visitor) {
  Walker(kernel, visitor).walk(kernel.body, Facts(function, kernel));
}

}  // namespace tw
