#include "targets/cpu/tiles.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/walk.h"
#include "targets/cpu/loops.h"
#include "transform/expand_tiles.h"

namespace tw::cpu {
namespace {

using Lookaheads = std::unordered_map<const StmtNode*, Lookahead>;

/// Gives each product in the loop's body the boxes that the copies before it will load in the next iteration.
void plan_lookahead(const For& loop, Lookaheads& plans) {
  std::unordered_set<Expr, ExprHash> inner_vars;
  bool binds = false;
  visit(loop.body, [&](const Stmt& stmt) {
    for (const Var& var : defined_vars(stmt)) inner_vars.insert(var);
    binds = binds || as<Bind>(stmt) != nullptr;
  });
  const auto is_predictable = [&](const Expr& index) {
    return !index->reads_memory && !any_of(index, [&](const Expr& part) { return inner_vars.contains(part); });
  };
  std::vector<Region> upcoming;
  visit(loop.body, [&](const Stmt& stmt) {
    if (as<Gemm>(stmt) != nullptr && !upcoming.empty()) {
      plans[stmt.get()] = {std::exchange(upcoming, {}), lt(loop.var + 1, loop.end)};
    }
    const auto* copy = as<Copy>(stmt);
    if (copy == nullptr || binds || loop.end->reads_memory) return;
    Region next = copy->source;
    if (next.buffer->scope != Scope::Global || next.corner.empty() || !is_int(next.buffer->strides.back(), 1)) return;
    if (!std::all_of(next.corner.begin(), next.corner.end(), is_predictable)) return;
    for (Expr& index : next.corner) index = substitute(index, {{loop.var, loop.var + 1}});
    if (next.corner != copy->source.corner) upcoming.push_back(next);
  });
}

Block lower_block(const Block& block, const Facts& outer, Lookaheads& plans, const Job& job) {
  return rewrite_with_facts(block, outer, [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
    if (const auto* loop = as<For>(stmt)) plan_lookahead(*loop, plans);
    bool is_tile_operation = false;
    for_each_region(stmt, [&](const Region&) { is_tile_operation = true; });
    if (!is_tile_operation) return std::nullopt;
    std::optional<Block> fast;
    if (as<Gemm>(stmt) != nullptr) {
      fast = lower_gemm(stmt, plans[stmt.get()], job);
      plans.erase(stmt.get());
    }
    return fast ? *fast : expand_tile_operation(job.function, stmt, facts);
  });
}

}  // namespace

Expr matrix_place(const Region& region, const Expr& row, const Expr& column, const Expr& mask) {
  std::vector<Expr> indices = region.corner;
  const size_t last = indices.size() - 1;
  indices[last - 1] = indices[last - 1] + row;
  indices[last] = column->op == Op::Ramp ? ramp(indices[last] + column->args[0], column->args[1], column->lanes)
                                         : indices[last] + column;
  return place(region.buffer, indices, mask);
}

Kernel lower_tiles(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  Lookaheads plans;
  result.body = lower_block(kernel.body, Facts(job.function, kernel), plans, job);
  // With one thread, a fragment is just a tile.
  BufferSet fragments;
  visit(result.body, [&](const Stmt& stmt) {
    const auto* allocation = as<Allocate>(stmt);
    if (allocation != nullptr && allocation->buffer->scope == Scope::Fragment) fragments.insert(allocation->buffer);
  });
  result.body = move_to_shared(result.body, fragments);
  return result;
}

}  // namespace tw::cpu
