#include <algorithm>

#include "analysis/check.h"
#include "ir/walk.h"
#include "support/error.h"

namespace tw {
namespace {

void check_loop(const Parallel& loop) {
  for (size_t d = 0; d < loop.vars.size(); ++d) {
    if (as_int(loop.extents[d]).value_or(1) < 2) continue;
    // What may differ between iterations that differ only in this index.
    std::vector<Var> varying{loop.vars[d]};
    const auto varies = [&](const Expr& expr) { return uses_any(expr, varying); };
    for (const Stmt& stmt : loop.body) {
      const auto* write = as<Store>(stmt);
      if (write == nullptr) {
        if (as<Let>(stmt) == nullptr) break;
        if (as<Let>(stmt)->value->reads_memory || varies(as<Let>(stmt)->value)) varying.push_back(as<Let>(stmt)->var);
        continue;
      }
      const Expr& target = write->place;
      if (target->buffer->scope == Scope::Local ||
          std::ranges::any_of(target->args, [](const Expr& operand) { return operand->reads_memory; }) ||
          varies(target) || !varies(write->value))
        continue;
      if (!any_of(write->value, [&](const Expr& part) { return part->op == Op::Load && part->args[0] == target; }))
        continue;
      refuse(stmt->span,
             "every '{}' of this T.Parallel updates the same element of '{}', so updates would be lost; use a "
             "reduction such "
             "as T.reduce_sum, T.atomic_add, or a T.serial loop over '{}'",
             loop.vars[d]->name, target->buffer->name, loop.vars[d]->name);
    }
  }
}

}  // namespace

void check_updates(const Kernel& kernel) {
  visit(kernel.body, [](const Stmt& stmt) {
    if (const auto* loop = as<Parallel>(stmt)) check_loop(*loop);
  });
}

}  // namespace tw
