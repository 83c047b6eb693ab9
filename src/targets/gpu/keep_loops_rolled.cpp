
#include "ir/walk.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

/// Whether the loop's variable, or a value that is bound inside it, indexes a local array.
bool steps_through_registers(const For& loop) {
  std::vector<Var> changing{loop.var};
  visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* binding = as<Let>(stmt)) changing.push_back(binding->var);
  });
  bool found = false;
  visit_exprs(loop.body, [&](const Expr& expr) {
    found |= expr->op == Op::Place && expr->buffer->scope == Scope::Local && uses_any(expr, changing);
  });
  return found;
}

Block with_loops_rolled(const Block& block) {
  Block result;
  for (const Stmt& outer : block) {
    Stmt stmt = map_blocks(outer, with_loops_rolled);
    if (const auto* loop = as<For>(stmt); loop != nullptr && !steps_through_registers(*loop)) {
      For rolled = *loop;
      rolled.kind = LoopKind::Pipelined;
      stmt = make_stmt(std::move(rolled), stmt->span);
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

void keep_loops_rolled(Lowering& lowering) {
  if (!lowering.context.options.unroll_loops) lowering.kernel.body = with_loops_rolled(lowering.kernel.body);
}

}  // namespace tw::gpu
