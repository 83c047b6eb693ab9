#include "targets/cpu/loops.h"

#include <set>

#include "ir/walk.h"

namespace tw::cpu {

Block when(const Expr& condition, Block body) {
  if (is_true(condition)) return body;
  if (body.empty() || is_false(condition)) return {};
  return {make_stmt(If{condition, std::move(body), {}})};
}

Block repeat(const std::string& name, const Expr& count, const LoopBody& body) {
  const Expr zero = integer(0, count->dtype);
  if (as_int(count).value_or(1) <= 0) return {};
  if (is_int(count, 1)) return body(zero);
  const Var index = make_var(name, count->dtype);
  return {make_stmt(For{index, zero, count, body(index)})};
}

Stmt in_parallel(const std::string& name, int64_t count, const LoopBody& body) {
  const Var index = make_var(name);
  return make_stmt(Parallel{{index}, {integer(count)}, body(index)});
}

Block nest(const std::vector<Var>& vars, const std::vector<Expr>& extents, Block body) {
  for (size_t i = vars.size(); i-- > 0;) {
    body = {make_stmt(For{vars[i], integer(0, vars[i]->dtype), cast(vars[i]->dtype, extents[i]), std::move(body)})};
  }
  return body;
}

Block relocate(const Block& block, const Buffer& buffer, Scope scope, const Expr& index, int64_t copies) {
  std::set<Buffer, ByCreation> views;
  const auto notice = [&](const Buffer& used) {
    if (used->owner == buffer) views.insert(used);
  };
  visit_exprs(block, [&](const Expr& expr) {
    if (expr->op == Op::Place) notice(expr->buffer);
  });
  visit(block, [&](const Stmt& stmt) { for_each_region(stmt, [&](const Region& region) { notice(region.buffer); }); });

  const std::vector<Expr> leading = index ? std::vector{index} : std::vector<Expr>{};
  const auto shape_for = [&](const Buffer& old) {
    std::vector<Expr> shape = old->shape;
    if (index) shape.insert(shape.begin(), integer(copies));
    return shape;
  };
  const Buffer moved = make_buffer(buffer->name, buffer->dtype, scope, shape_for(buffer), buffer->span);
  Block result = block;
  for (const Buffer& view : views) {
    result = redirect(result, view, make_view(moved, view->name, view->dtype, shape_for(view)), leading);
  }
  return redirect(result, buffer, moved, leading);
}

}  // namespace tw::cpu
