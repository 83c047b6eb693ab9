#include "te/schedule/schedule.h"

#include <algorithm>

#include "support/error.h"

namespace tw::te {
namespace {

const Compute& compute_of(const Stage& stage, std::string_view primitive) {
  if (const auto* compute = as<Compute>(stage.op)) return *compute;
  refuse(stage.origin->span, "stage '{}' is not from te.compute, so it cannot take {}", stage.name(), primitive);
}

/// Tries it on a copy.
void check_scope(Stage stage, const std::string& scope) { stage.set_scope(scope); }

Origin origin_of(const Stage& stage, const std::string& suffix = {}) {
  return {stage.name() + suffix, stage.op->tag, stage.origin->span};
}

std::vector<Expr> elements(const Operation& op, const std::vector<Expr>& indices) {
  std::vector<Expr> values;
  for (const Tensor& tensor : outputs_of(op)) values.push_back(tensor(indices));
  return values;
}

Substitution whole_extents(const Stage& stage, const Facts& facts) {
  Substitution extents;
  for (const Axis& axis : stage.loops.roots) extents[axis->var] = axis->extent;
  return stage.loops.extents(std::move(extents), {}, facts);
}

Axis copy_of(const Axis& axis, const Expr& extent, AxisKind kind, const std::string& suffix = {}) {
  return make_axis(axis->var->name + suffix, integer(0), extent, kind);
}

/// Refuses a layout that the operation's indices or elements would change.
void check_fixed_bounds(const Stage& stage, std::string_view primitive) {
  for (const Axis& axis : stage.loops.roots) {
    const auto varies = [&](const Expr& part) {
      return part->reads_memory ||
             std::ranges::find(stage.loops.roots, part, &AxisNode::var) != stage.loops.roots.end();
    };
    if (any_of(axis->min, varies) || any_of(axis->extent, varies)) {
      refuse(stage.origin->span, "stage '{}' cannot take {}: the bounds of '{}' differ between elements", stage.name(),
             primitive, axis->var->name);
    }
  }
}

}  // namespace

Schedule::Schedule(const std::vector<Operation>& outputs) {
  for (const Operation& op : in_order(outputs)) insert(op, nullptr);
  for (const Operation& op : outputs) (*this)[op].is_output = true;
}

Stage& Schedule::insert(const Operation& op, const Stage* before) {
  const auto stage = std::make_shared<Stage>();
  stage->origin = op;
  stage->reset(op);
  const auto at = before == nullptr ? stages_.end() : std::ranges::find(stages_, before, &std::shared_ptr<Stage>::get);
  stages_.insert(at, stage);
  return *(by_operation_[op] = stage.get());
}

Stage* Schedule::find(const Operation& op) const {
  const auto found = by_operation_.find(op);
  return found == by_operation_.end() ? nullptr : found->second;
}

Stage& Schedule::operator[](const Operation& op) const {
  if (Stage* stage = find(op)) return *stage;
  refuse(op->span, "'{}' has no stage in this schedule, since none of its outputs needs it", op->name);
}

Tensor Schedule::cache_read(const Tensor& tensor, const std::string& scope, const std::vector<Operation>& readers) {
  const Tensor source{(*this)[tensor.op].origin, tensor.index};
  check_scope((*this)[tensor.op], scope);
  std::vector<Axis> axes;
  for (const Expr& size : source.shape()) {
    axes.push_back(make_axis(fmt::format("ax{}", axes.size()), integer(0), size, AxisKind::Spatial));
  }
  Tensor cache{make_compute({source.name() + "." + scope, "", source.op->span}, {axes, {source(vars_of(axes))}, {}})};

  std::map<const Stage*, Operation> changed;
  for (const Operation& op : readers) {
    const Stage& reader = (*this)[op];
    const Compute& compute = compute_of(reader, "cache_read");
    if (std::ranges::find(reader.op->inputs, source) == reader.op->inputs.end()) {
      refuse(op->span, "stage '{}' does not read '{}', so cache_read cannot redirect it", reader.name(), source.name());
    }
    const ExprRewriter redirect = [&](const Expr& part) {
      return part->op == Op::Place && part->buffer == source.buffer() ? place(cache.buffer(), indices_of(part)) : part;
    };
    changed[&reader] =
        make_compute(origin_of(reader), map_exprs(compute, [&](const Expr& expr) { return rewrite(expr, redirect); }));
  }
  const Stage* first_reader = nullptr;
  for (const auto& stage : stages_) {
    if (!changed.contains(stage.get())) continue;
    if (first_reader == nullptr) first_reader = stage.get();
    stage->op = changed.at(stage.get());
    by_operation_[stage->op] = stage.get();
  }
  insert(cache.op, first_reader).set_scope(scope);
  return cache;
}

std::vector<Tensor> Schedule::cache_write(const Operation& op, const std::string& scope) {
  Stage& stage = (*this)[op];
  const Compute compute = compute_of(stage, "cache_write");
  check_fixed_bounds(stage, "cache_write");
  check_scope(stage, scope);

  const Facts facts = facts_of_sizes({stage.op});
  const Substitution extents = whole_extents(stage, facts);
  Substitution of_roots;
  for (const Axis& axis : stage.loops.roots) of_roots[axis->var] = integer(0);
  for (const Axis& axis : compute.axes) of_roots[axis->var] = axis->var;
  const Substitution of_leaves = stage.loops.offsets_of_leaves(of_roots, extents);

  std::vector<Axis> layout;
  std::vector<Expr> indices;
  Substitution given;
  for (const Axis& leaf : stage.loops.leaves) {
    given[leaf->var] = integer(0);
    if (leaf->kind != AxisKind::Spatial) continue;
    layout.push_back(copy_of(leaf, extents.at(leaf->var), AxisKind::Spatial, ".c"));
    given[leaf->var] = layout.back()->var;
    indices.push_back(of_leaves.at(leaf->var));
  }
  const Substitution offsets = stage.loops.offsets_of_roots(given, extents);
  Substitution values;
  for (const Axis& axis : compute.axes) values[axis->var] = cast(axis->var->dtype, offsets.at(axis->var));

  Compute moved = map_exprs(compute, [&](const Expr& expr) { return substitute(expr, values); });
  moved.axes = layout;
  // A split that does not divide pads the cache.
  const Expr exists = stage.loops.guard(AxisKind::Spatial, offsets, extents, facts);
  if (moved.reduction) moved.reduction->where = both(exists, moved.reduction->where);
  for (Expr& value : moved.reduction ? moved.reduction->init : moved.values) {
    value = select(exists, value, constant({value->dtype, 0}));
  }
  const Operation cache = make_compute(origin_of(stage, "." + scope), std::move(moved));
  stage.reset(make_compute(origin_of(stage), {compute.axes, elements(cache, indices), {}}));
  by_operation_[stage.op] = &stage;
  insert(cache, &stage).set_scope(scope);
  return outputs_of(cache);
}

std::vector<Tensor> Schedule::rfactor(const Operation& op, const Axis& axis, int64_t factor_axis) {
  Stage& stage = (*this)[op];
  const Compute compute = compute_of(stage, "rfactor");
  const Axis factored = stage.loops.leaves[stage.position(axis, "rfactor")];
  if (factored->kind != AxisKind::Reduction || !compute.reduction) {
    refuse(op->span, "stage '{}' cannot rfactor '{}': it is no reduction axis", stage.name(), axis->var->name);
  }
  check_fixed_bounds(stage, "rfactor");
  const int64_t rank = std::ssize(compute.axes);
  const int64_t at = factor_axis < 0 ? factor_axis + rank + 1 : factor_axis;
  if (at < 0 || at > rank) {
    refuse(op->span, "stage '{}' cannot rfactor '{}': factor_axis is {}, but must be from {} to {}", stage.name(),
           axis->var->name, factor_axis, -rank - 1, rank);
  }

  const Facts facts = facts_of_sizes({stage.op});
  const Substitution extents = whole_extents(stage, facts);
  const Axis dimension = copy_of(factored, extents.at(factored->var), AxisKind::Spatial);
  std::vector<Axis> remaining;
  Substitution given;
  for (const Axis& leaf : stage.loops.leaves) {
    given[leaf->var] = leaf == factored ? dimension->var : integer(0);
    if (leaf == factored || leaf->kind != AxisKind::Reduction) continue;
    // It keeps its variable, so that the user's handle works on the new stage.
    const AxisNode sized{leaf->var, integer(0), extents.at(leaf->var), leaf->kind, {}};
    remaining.push_back(leaf->extent ? leaf : std::make_shared<const AxisNode>(sized));
    given[leaf->var] = leaf->var - remaining.back()->min;
  }
  const Substitution offsets = stage.loops.offsets_of_roots(given, extents);
  Substitution values;
  for (const Axis& root : compute.reduction->axes) {
    values[root->var] = facts.simplify(cast(root->var->dtype, root->min + offsets.at(root->var)));
  }
  Compute partial = map_exprs(compute, [&](const Expr& expr) { return substitute(expr, values); });
  partial.axes.insert(partial.axes.begin() + at, dimension);
  const Expr exists = stage.loops.guard(AxisKind::Reduction, offsets, extents, facts);
  partial.reduction = Reduction{compute.reduction->reducer, remaining, both(exists, partial.reduction->where), {}};
  const Operation partials = make_compute(origin_of(stage, ".rf"), std::move(partial));

  Compute total = compute;
  Substitution renamed;
  for (Axis& root : total.axes) {
    const Var old = root->var;
    root = copy_of(root, root->extent, AxisKind::Spatial);
    renamed[old] = root->var;
  }
  total = map_exprs(total, [&](const Expr& expr) { return substitute(expr, renamed); });
  const Axis across = copy_of(factored, dimension->extent, AxisKind::Reduction, ".v");
  std::vector<Expr> indices = vars_of(total.axes);
  indices.insert(indices.begin() + at, across->var);
  total.values = elements(partials, indices);
  total.reduction = Reduction{total.reduction->reducer, {across}, boolean(true), total.reduction->init};
  stage.reset(make_compute(origin_of(stage), std::move(total)));
  stage.store_predicate = substitute(stage.store_predicate, renamed);
  by_operation_[stage.op] = &stage;
  insert(partials, &stage);
  return outputs_of(partials);
}

}  // namespace tw::te
