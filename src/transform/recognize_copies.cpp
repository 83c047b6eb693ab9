#include <algorithm>

#include "analysis/effects.h"
#include "transform/expand_tiles.h"
#include "transform/sweeps.h"

namespace tw {
namespace {

std::optional<StmtKind> as_tile_operation(const Function& function, const Stmt& stmt, const Facts& facts) {
  const Parallel& loop = *as<Parallel>(stmt);
  if (!std::ranges::all_of(loop.extents, [](const Expr& extent) { return as_int(extent).value_or(0) > 0; })) {
    return std::nullopt;
  }
  const Facts inside = facts.inside(stmt, loop.body);
  const std::optional<Store> store = only_store(loop.body, inside);
  if (!store || may_alias(function, store->place->buffer, effects_of(stmt).reads)) return std::nullopt;
  const std::optional<Sweep> destination = sweep_of(store->place, loop, inside);
  if (!destination) return std::nullopt;
  if (!uses_any(store->value, loop.vars)) return Fill{destination->region, store->value};

  const Expr element = before_conversion(store->value);
  if (element->op != Op::Load || uses_any(element->args[1], loop.vars)) return std::nullopt;
  const std::optional<Sweep> source = sweep_of(element->args[0], loop, inside);
  if (!source || source->order != destination->order) return std::nullopt;
  return Copy{source->region, destination->region, element->args[1]};
}

}  // namespace

Kernel recognize_copies(const Function& function, const Kernel& kernel) {
  Kernel result = kernel;
  result.body = rewrite_with_facts(kernel.body, Facts(function, kernel),
                                   [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
                                     if (as<Parallel>(stmt) == nullptr) return std::nullopt;
                                     std::optional<StmtKind> operation = as_tile_operation(function, stmt, facts);
                                     return Block{operation ? make_stmt(std::move(*operation), stmt->span) : stmt};
                                   });
  return result;
}

}  // namespace tw
