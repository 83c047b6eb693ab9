#include "targets/ascend/vector/element_loop.h"

#include <algorithm>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/ascend/hardware.h"

namespace tw::ascend {

bool ElementLoop::varies(const Expr& expr) const { return uses_any(expr, vars); }

Facts ElementLoop::inside(Facts facts) const {
  for (size_t d = 0; d < vars.size(); ++d) {
    facts.bind_range(vars[d], integer(0), box[d].count);
    facts.assume(lt(vars[d], box[d].most));
  }
  return facts;
}

std::vector<int64_t> ElementLoop::largest_shape() const {
  std::vector<int64_t> shape;
  shape.reserve(box.size());
  for (const Extent& extent : box) shape.push_back(extent.most);
  return shape;
}

ElementLoop ElementLoop::mapped(const std::function<Expr(const Expr&)>& rewriter) const {
  ElementLoop result = *this;
  for (Assignment& assignment : result.assignments) {
    assignment.place = rewriter(assignment.place);
    assignment.value = rewriter(assignment.value);
  }
  return result;
}

void ElementLoop::visit_parts(const std::function<void(const Expr&)>& visitor) const {
  for (const Assignment& assignment : assignments) {
    visit(assignment.place, visitor);
    visit(assignment.value, visitor);
  }
}

Expr ElementLoop::new_tile(std::string name, DType dtype, Block& out) const {
  if (std::ranges::any_of(box, [](const Extent& extent) { return extent.most > capacity_of(Bank::Unified); })) {
    throw NotVectorizable("it needs a tile of its own extents, which have no small bound");
  }
  const Buffer tile = make_padded_tile(std::move(name), dtype, largest_shape(), span);
  out.push_back(make_stmt(Allocate{tile}, span));
  return place(tile, vars.empty() ? std::vector{integer(0)} : vars);
}

Stmt ElementLoop::as_parallel() const {
  Parallel loop{vars, {}, {}};
  for (const Extent& extent : box) loop.extents.push_back(extent.count);
  if (vars.empty()) loop = {{make_var("only")}, {integer(1)}, {}};
  Substitution loaded;
  const auto loaded_first = [&](const Expr& part) {
    if (part->op != Op::Load || assignments.size() == 1) return part;
    Var& var = loaded[part];
    if (!var) {
      var = make_var("element", part->dtype);
      loop.body.push_back(make_stmt(Let{var, part}, span));
    }
    return var;
  };
  const ElementLoop stores = mapped([&](const Expr& expr) { return rewrite(expr, loaded_first); });
  for (const Assignment& store : stores.assignments) {
    loop.body.push_back(store.atomic ? make_stmt(Atomic{*store.atomic, store.place, store.value}, span)
                                     : make_stmt(Store{store.place, store.value}, span));
  }
  return make_stmt(std::move(loop), span);
}

std::optional<LinearIndex> linear_in(const Expr& index, const std::vector<Var>& vars) {
  LinearIndex result{index, {}};
  for (const Var& var : vars) {
    const std::optional<Affine> affine = affine_in(result.base, var);
    if (!affine) return std::nullopt;
    result.base = affine->base;
    result.steps.push_back(affine->coefficient);
  }
  return result;
}

Expr with_mask(const Expr& element, const Expr& mask) { return place(element->buffer, indices_of(element), mask); }

Expr all_of(const std::vector<Expr>& conditions) {
  Expr result = boolean(true);
  for (const Expr& condition : conditions) result = both(result, condition);
  return result;
}

Expr mask_beyond_bounds(const Expr& element, const Facts& inside) {
  Facts within = inside;
  const Expr bounds = in_bounds(element->buffer, indices_of(element));
  within.assume(bounds);
  std::vector<Expr> implied = conjuncts(bounds);
  for (const Expr& bound : conjuncts(bounds)) implied.push_back(inside.simplify(bound));
  std::vector<Expr> terms = conjuncts(mask_of(element));
  std::erase_if(terms, [&](const Expr& term) { return std::ranges::count(implied, term) != 0 || within.proves(term); });
  return all_of(terms);
}

Expr with_checked_loads(const Expr& expr, const Facts& facts) {
  if (!expr->reads_memory) return expr;
  return rewrite(expr, [&](const Expr& part) {
    if (part->op != Op::Load) return part;
    const Expr& element = part->args[0];
    const Expr bounds = facts.simplify(in_bounds(element->buffer, indices_of(element)));
    if (is_true(bounds)) return part;
    return load(with_mask(element, facts.simplify(both(mask_of(element), bounds))), part->args[1]);
  });
}

Expr with_eager_choices(const Expr& expr, const Facts& facts) {
  const bool may_skip = any_of(expr, [](const Expr& part) {
    if (part->op == Op::Place) return part->reads_memory && !is_true(mask_of(part));
    const bool chooses = part->op == Op::Select || part->op == Op::And || part->op == Op::Or || part->op == Op::Load;
    return chooses && (part->args[1]->reads_memory || part->args.back()->reads_memory);
  });
  return may_skip ? with_checked_loads(expr, facts) : expr;
}

Block lower_parallel(const Function& function, const Stmt& parallel, const Facts& facts, const LoopLowering& lowering) {
  // A serial loop that is the whole body goes outside.
  const Parallel& loop = *as<Parallel>(parallel);
  if (const For* serial = loop.body.size() == 1 ? as<For>(loop.body[0]) : nullptr) {
    const ElementLoop outer{loop.vars, {}, {}, {}};
    const auto is_fixed = [&](const Expr& bound) { return !outer.varies(bound) && !bound->reads_memory; };
    if (is_fixed(serial->begin) && is_fixed(serial->end) && std::ranges::all_of(loop.extents, is_fixed)) {
      const Stmt inner = make_stmt(Parallel{loop.vars, loop.extents, serial->body}, parallel->span);
      Block body = lower_parallel(function, inner, facts.inside(loop.body[0], serial->body), lowering);
      return {make_stmt(For{serial->var, serial->begin, serial->end, std::move(body)}, loop.body[0]->span)};
    }
  }
  Block out;
  for (const ElementLoop& phase : flatten_body(function, parallel, facts, out)) {
    append(out, refine(phase, facts, lowering));
  }
  return out;
}

}  // namespace tw::ascend
