#include "targets/cpu/hazards.h"

#include <algorithm>
#include <cstdlib>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "targets/cpu/loops.h"

namespace tw::cpu {

void Footprint::add(const Stmt& stmt) {
  inner_vars_.clear();
  visit(Block{stmt}, [&](const Stmt& inner) {
    const auto* loop = as<For>(inner);
    const int64_t count = loop != nullptr && is_int(loop->begin, 0) ? as_int(loop->end).value_or(0) : 0;
    for (const Var& var : defined_vars(inner)) {
      inner_vars_.emplace_back(var, count > 0 && count <= INT32_MAX ? std::optional(count - 1) : std::nullopt);
    }
  });
  add(stmt, false);
}

void Footprint::add(const Stmt& stmt, bool repeated) {
  repeated = repeated || as<For>(stmt) != nullptr || as<While>(stmt) != nullptr;
  for_each_expr(stmt, [&](const Expr& expr) {
    visit(expr, [&](const Expr& part) {
      if (part->op == Op::Load) add_access(part->args[0], false, repeated);
    });
  });
  if (const auto* store = as<Store>(stmt)) add_access(store->place, true, repeated);
  if (const auto* atomic = as<Atomic>(stmt)) add_access(atomic->place, true, repeated);
  if (as<Print>(stmt) != nullptr) prints_ += repeated ? 2 : 1;
  for_each_block(stmt, [&](const Block& block) {
    for (const Stmt& inner : block) add(inner, repeated);
  });
}

Expr Footprint::range_start(const Expr& index) const {
  const std::optional<Affine> affine = affine_in(index, thread_);
  if (!affine || affine->coefficient == 0 || index->reads_memory || bits(index->dtype) < 32) return {};
  if (affine->coefficient > INT32_MAX / threads_ || affine->coefficient < -INT32_MAX / threads_) return {};
  const int64_t length = std::abs(affine->coefficient);
  int64_t reach = 0;
  Expr start = index;
  for (const auto& [var, highest] : inner_vars_) {
    if (!uses(index, var)) continue;
    const std::optional<Affine> step = affine_in(index, var);
    if (!highest || !step || step->coefficient < 0 || step->coefficient >= length) return {};
    reach += step->coefficient * *highest;
    if (reach >= length) return {};
    start = substitute(start, {{var, integer(0, var->dtype)}});
  }
  const int64_t offset = start->op == Op::Add ? as_int(start->args[1]).value_or(0) : 0;
  return offset > 0 && offset < length - reach ? start->args[0] : start;
}

void Footprint::add_access(const Expr& place, bool writes, bool repeated) {
  std::vector<Division> divisions;
  const std::vector<Expr> indices = indices_of(place);
  for (size_t dimension = 0; dimension < indices.size(); ++dimension) {
    if (const Expr start = range_start(indices[dimension])) divisions.emplace_back(place->buffer, dimension, start);
  }
  Use& use = uses_[root(place->buffer)];
  if (use.count == 0) use.divisions = divisions;
  std::erase_if(use.divisions,
                [&](const Division& kept) { return std::count(divisions.begin(), divisions.end(), kept) == 0; });
  use.written = use.written || writes;
  use.count = repeated ? 2 : std::min(use.count + 1, 2);
}

bool Footprint::is_separable() const {
  for (const auto& [buffer, use] : uses_) {
    if (!use.written) continue;
    if (use.count > 1 && use.divisions.empty()) return false;
    for (const auto& other : uses_) {
      if (other.first != buffer && may_alias(*function_, buffer, other.first)) return false;
    }
  }
  // Lines come out statement by statement.
  return prints_ <= 1;
}

bool Footprint::is_divided() const {
  return is_separable() && std::none_of(uses_.begin(), uses_.end(), [](const auto& entry) {
           return entry.second.written && entry.second.divisions.empty();
         });
}

bool runs_along_rows(const Function& function, const Kernel& kernel, const Stmt& stmt) {
  constexpr int64_t kShortestRow = 4;
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || !is_int(loop->begin, 0) || loop->var->dtype != DType::I32) return false;
  const int64_t count = as_int(loop->end).value_or(INT32_MAX);
  if (count < kShortestRow || loop->end->reads_memory || uses(loop->end, kernel.thread)) return false;
  const bool is_plain = !any_of(loop->body, [](const Stmt& inner) {
    return calls_extern(inner) ||
           (as<Store>(inner) == nullptr && as<Let>(inner) == nullptr && as<If>(inner) == nullptr);
  });
  if (!is_plain) return false;

  int along = 0;
  int across = 0;
  visit_exprs(loop->body, [&](const Expr& expr) {
    if (expr->op != Op::Place || expr->args.size() < 2 || !uses(expr, loop->var)) return;
    const std::optional<Affine> column = affine_in(indices_of(expr).back(), loop->var);
    ++(column && column->coefficient == 1 ? along : across);
  });
  Footprint of_threads(function, kernel.thread, kernel.threads);
  of_threads.add(stmt);
  Footprint of_iterations(function, loop->var, count);
  of_iterations.add(scoped(loop->body).front());
  return along > across && of_threads.is_separable() && of_iterations.is_divided();
}

}  // namespace tw::cpu
