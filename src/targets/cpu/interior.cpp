#include <algorithm>

#include "analysis/effects.h"
#include "analysis/facts.h"
#include "analysis/linear.h"
#include "ir/walk.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/passes.h"

namespace tw::cpu {
namespace {

/// An integer that is affine in a parallel loop's indices, with I64 parts that cannot wrap.
struct Plane {
  Expr base;
  std::vector<int64_t> slopes;
};

std::optional<Plane> plane_of(Expr expr, const Parallel& loop) {
  constexpr int64_t kSteepest = int64_t{1} << 20;
  if (expr->dtype != DType::I32 && expr->dtype != DType::I64) return std::nullopt;
  Plane plane;
  for (const Var& var : loop.vars) {
    const std::optional<Affine> affine = affine_in(expr, var);
    if (!affine || affine->coefficient > kSteepest || affine->coefficient < -kSteepest) return std::nullopt;
    plane.slopes.push_back(affine->coefficient);
    expr = affine->base;
  }
  plane.base = cast(DType::I64, expr);
  return plane;
}

/// The plane's highest value over the box, or its lowest.
Expr extreme(const Plane& plane, const Parallel& loop, bool highest) {
  Expr value = plane.base;
  for (size_t i = 0; i < plane.slopes.size(); ++i) {
    if ((plane.slopes[i] > 0) == highest) value = value + (cast(DType::I64, loop.extents[i]) - 1) * plane.slopes[i];
  }
  return value;
}

/// A condition under which the comparison holds all over the box; null if there is no simple one.
Expr holds_throughout(const Expr& comparison, const Parallel& loop) {
  if (!uses_any(comparison, loop.vars)) return comparison;
  if (comparison->op != Op::Lt && comparison->op != Op::Le) return {};
  const std::optional<Plane> left = plane_of(comparison->args[0], loop);
  const std::optional<Plane> right = plane_of(comparison->args[1], loop);
  if (!left || !right) return {};
  Expr condition = make(comparison->op, {extreme(*left, loop, true), extreme(*right, loop, false)});
  // With both sides between these limits, neither wraps.
  const bool wide = comparison->args[0]->dtype == DType::I64;
  const int64_t limit = wide ? int64_t{1} << 62 : INT32_MAX;
  condition = both(condition, both(le(-limit, extreme(*left, loop, false)), le(extreme(*right, loop, true), limit)));
  return wide ? both(condition, both(le(left->base, limit), le(-limit, right->base))) : condition;
}

/// The loop without the iterations past a bound that masks all its stores. `terms` use nothing that its body defines.
Stmt stopping_at_edges(const Stmt& stmt, const std::vector<Expr>& terms, const Facts& facts) {
  // A shorter row is one or two vectors whatever its length.
  constexpr int64_t kShortestRow = 32;
  Parallel loop = *as<Parallel>(stmt);
  if (facts.range(loop.extents.back()).high < kShortestRow || effects_of(stmt).observable) return stmt;
  for (const Expr& term : terms) {
    const auto is_idle_unless = [&](const Stmt& inner) {
      const auto* store = as<Store>(inner);
      return store != nullptr ? std::ranges::count(conjuncts(mask_of(store->place)), term) != 0
                              : as<Let>(inner) != nullptr;
    };
    const auto is_used = [&](const Var& var) { return uses(term, var); };
    if (term->op != Op::Lt || std::ranges::count_if(loop.vars, is_used) != 1 ||
        !std::ranges::all_of(loop.body, is_idle_unless))
      continue;
    const auto var = std::ranges::find_if(loop.vars, is_used);
    const std::optional<Affine> index = affine_in(term->args[0], *var);
    if (!index || index->coefficient != 1 || uses(term->args[1], *var) || index->base->dtype != DType::I32) continue;
    Expr& extent = loop.extents[var - loop.vars.begin()];
    if (facts.range(index->base).high + facts.range(extent).high > INT32_MAX) continue;
    const Expr left = cast(DType::I64, term->args[1]) - cast(DType::I64, index->base);
    extent = facts.simplify(cast(extent->dtype, maximum(minimum(left, cast(DType::I64, extent)), 0)));
    loop.body = rewrite_exprs(loop.body, [&](const Expr& expr) { return expr == term ? boolean(true) : expr; });
  }
  return make_stmt(loop, stmt->span);
}

std::optional<Block> split_at_edges(const Stmt& stmt, const Facts& facts) {
  const auto* loop = as<Parallel>(stmt);
  if (loop == nullptr) return std::nullopt;
  for (const Expr& extent : loop->extents) {
    if (extent->reads_memory || bits(extent->dtype) > 32) return Block{stmt};
  }
  const DefinedVars inner(loop->body);

  Expr interior = boolean(true);
  std::vector<Expr> settled;
  const auto is_settled = [&](const Expr& term) {
    if (std::ranges::count(settled, term) != 0) return true;
    if (inner.may_change(term)) return false;
    const Expr condition = holds_throughout(term, *loop);
    // A term that always fails somewhere would make the copy dead code.
    if (!condition || is_false(facts.simplify(condition))) return false;
    interior = both(interior, condition);
    settled.push_back(term);
    return true;
  };
  Parallel unmasked = *loop;
  unmasked.body = rewrite_exprs(loop->body, [&](const Expr& expr) {
    if (expr->op != Op::Place) return expr;
    Expr mask = boolean(true);
    for (const Expr& term : conjuncts(mask_of(expr))) {
      if (!is_settled(term)) mask = both(mask, term);
    }
    return place(expr->buffer, indices_of(expr), mask);
  });
  if (settled.empty()) return Block{stmt};
  interior = facts.simplify(interior);
  if (is_false(interior)) return Block{stmt};
  const Stmt fast = make_stmt(unmasked, stmt->span);
  return Block{is_true(interior)
                   ? fast
                   : make_stmt(If{interior, {fast}, {stopping_at_edges(stmt, settled, facts)}}, stmt->span)};
}

}  // namespace

Kernel split_interior(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = rewrite_with_facts(kernel.body, Facts(job.function, kernel), split_at_edges);
  return result;
}

}  // namespace tw::cpu
