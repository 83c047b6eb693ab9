#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/group_moves.h"
#include "targets/gpu/hoist_accesses.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

constexpr int64_t kLongestLoop = 64;

/// The steps run in order, so an access may leave the loop only if no other step could see the difference.
bool is_unordered(const Function& function, const Expr& access, const Block& body) {
  const Effects effects = effects_of(body);
  if (access->op == Op::Load) return !may_alias(function, root(access->args[0]->buffer), effects.writes);
  const Buffer& owner = root(access->buffer);
  int writers = 0;
  for (const Stmt& stmt : body) writers += may_alias(function, owner, effects_of(stmt).writes) ? 1 : 0;
  return writers == 1 && !may_alias(function, owner, effects.reads);
}

/// Inside a parallel loop that gives each thread one element at a time, statements stand in loops of one step.
Block without_single_steps(const Block& body) {
  Block result;
  for (const Stmt& stmt : body) {
    const auto* loop = as<For>(stmt);
    const bool is_single =
        loop != nullptr && loop->kind == LoopKind::Unrolled && is_int(loop->begin, 0) && is_int(loop->end, 1);
    append(result, is_single ? substitute(loop->body, {{loop->var, loop->begin}}) : Block{stmt});
  }
  return result;
}

std::optional<Block> vectorized(const Lowering& lowering, const Stmt& stmt, const Facts& outside) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || !is_int(loop->begin, 0) || loop->var->dtype != DType::I32) return std::nullopt;
  const int64_t steps = as_int(loop->end).value_or(0);
  if (loop->kind == LoopKind::Share || steps < 2 || steps > kLongestLoop) return std::nullopt;
  const Block body = without_single_steps(loop->body);
  const auto is_straight = [](const Stmt& inner) { return as<Store>(inner) != nullptr || as<Let>(inner) != nullptr; };
  if (!std::ranges::all_of(body, is_straight)) return std::nullopt;

  const Facts facts = outside.inside(stmt, loop->body);
  HoistedBody parts =
      hoist_accesses(lowering.function, body, loop->var, steps, [&](const Expr& access, const Buffer& registers) {
        return access->lanes == 1 && is_unordered(lowering.function, access, body)
                   ? vector_move(lowering, access, registers, {loop->var, steps}, facts, stmt->span)
                   : std::nullopt;
      });
  if (parts.before.empty()) return std::nullopt;
  parts.before.push_back(make_stmt(For{loop->var, loop->begin, loop->end, parts.body, LoopKind::Unrolled}, stmt->span));
  // A thread's vectors stand for one statement, and need no barrier between them.
  if (!parts.after.empty()) parts.before.push_back(share(parts.after, stmt->span));
  return parts.before;
}

}  // namespace

void vectorize_loops(Lowering& lowering) {
  // The compiler's own loops have been through this already.
  lowering.kernel.body =
      rewrite_with_facts(lowering.kernel.body, lowering.facts(), [&](const Stmt& stmt, const Facts& facts) {
        const bool is_users = as<For>(stmt) != nullptr && lowering.plan.sequential_loops.contains(as<For>(stmt)->var);
        return is_users ? vectorized(lowering, stmt, facts) : std::nullopt;
      });
}

}  // namespace tw::gpu
