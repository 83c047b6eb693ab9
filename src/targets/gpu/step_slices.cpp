#include "targets/gpu/step_slices.h"

#include <algorithm>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "targets/gpu/plan.h"

namespace tw::gpu {

BufferSet stored_by_slices(const Function& function, const Stmt& holder, const Uniformity& uniformity) {
  if (as<For>(holder) == nullptr) return {};
  const For& loop = *as<For>(holder);
  VarSet inner;
  ByBuffer<std::vector<Expr>> stores;
  BufferSet others;
  visit(loop.body, [&](const Stmt& stmt) {
    for (const Var& var : defined_vars(stmt)) inner.insert(var);
    // Such a buffer's memory may serve another between steps.
    if (const auto* allocation = as<Allocate>(stmt)) others.insert(allocation->buffer);
    if (const auto* binding = as<Bind>(stmt)) others.insert(binding->buffer);
    if (const auto* write = as<Store>(stmt)) stores[write->place->buffer].push_back(write->place);
  });
  const Block rest = rewrite(loop.body, [](const Stmt& stmt) -> std::optional<Block> {
    const auto* write = as<Store>(stmt);
    if (write == nullptr || write->place->buffer->owner) return std::nullopt;
    Block operands{make_stmt(Evaluate{write->value})};
    for (const Expr& operand : write->place->args) operands.push_back(make_stmt(Evaluate{operand}));
    return operands;
  });
  others.merge(effects_of(rest).touched());

  const auto follows_step = [&](const Expr& index) {
    if (index->lanes > 1 || index->reads_memory ||
        any_of(index, [&](const Expr& expr) { return inner.contains(expr); }))
      return false;
    const std::optional<Affine> affine = affine_in(index, loop.var);
    return affine && (affine->coefficient == 1 || affine->coefficient == -1) && uniformity.is_uniform(affine->base);
  };
  BufferSet result;
  for (const auto& entry : stores) {
    const Buffer& buffer = entry.first;
    const std::vector<Expr>& places = entry.second;
    const auto overlaps = [&](const auto& other) {
      return other.first != buffer && may_alias(function, buffer, other.first);
    };
    if (buffer->owner || may_alias(function, buffer, others) || std::ranges::any_of(stores, overlaps)) continue;
    for (size_t d = 0; d < buffer->shape.size(); ++d) {
      const Expr& index = places[0]->args[d];
      if (follows_step(index) &&
          std::ranges::all_of(places, [&](const Expr& other) { return other->args[d] == index; }))
        result.insert(buffer);
    }
  }
  return result;
}

}  // namespace tw::gpu
