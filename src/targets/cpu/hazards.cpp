#include "targets/cpu/hazards.h"

#include <algorithm>
#include <cstdlib>

#include "analysis/linear.h"
#include "ir/walk.h"

namespace tw::cpu {

void Footprint::add(const Stmt& stmt) {
  std::vector<Var> inner_vars;
  visit(Block{stmt}, [&](const Stmt& inner) {
    for (const Var& var : defined_vars(inner)) inner_vars.push_back(var);
  });
  add(stmt, false, inner_vars);
}

void Footprint::add(const Stmt& stmt, bool repeated, const std::vector<Var>& inner_vars) {
  repeated = repeated || as<For>(stmt) != nullptr || as<While>(stmt) != nullptr;
  for_each_expr(stmt, [&](const Expr& expr) {
    visit(expr, [&](const Expr& part) {
      if (part->op == Op::Load) add_access(part->args[0], false, repeated, inner_vars);
    });
  });
  if (const auto* store = as<Store>(stmt)) add_access(store->place, true, repeated, inner_vars);
  if (const auto* atomic = as<Atomic>(stmt)) add_access(atomic->place, true, repeated, inner_vars);
  if (as<Print>(stmt) != nullptr) prints_ += repeated ? 2 : 1;
  for_each_block(stmt, [&](const Block& block) {
    for (const Stmt& inner : block) add(inner, repeated, inner_vars);
  });
}

void Footprint::add_access(const Expr& place, bool writes, bool repeated, const std::vector<Var>& inner_vars) {
  std::vector<Division> divisions;
  const std::vector<Expr> indices = indices_of(place);
  for (size_t dimension = 0; dimension < indices.size(); ++dimension) {
    const Expr& index = indices[dimension];
    const std::optional<Affine> affine = affine_in(index, kernel_->thread);
    if (!affine || affine->coefficient == 0 || index->reads_memory || bits(index->dtype) < 32) continue;
    const bool wraps = std::abs(affine->coefficient) > INT32_MAX / kernel_->threads;
    if (wraps || std::any_of(inner_vars.begin(), inner_vars.end(), [&](const Var& var) { return uses(index, var); }))
      continue;
    divisions.emplace_back(place->buffer, dimension, index);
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

}  // namespace tw::cpu
