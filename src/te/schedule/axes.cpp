#include "te/schedule/axes.h"

#include "te/reduction.h"

namespace tw::te {
namespace {

Expr fused_extent(const Expr& outer, const Expr& inner, const Facts& facts) {
  const Expr wide = cast(DType::I64, outer) * cast(DType::I64, inner);
  return facts.range(wide).high <= kMaxDimension ? outer * inner : wide;
}

void find_whole(const Relation& relation, Substitution& offsets, const Substitution& extents) {
  const Expr outer = cast(extents.at(relation.whole->var)->dtype, offsets.at(relation.outer->var));
  offsets.try_emplace(relation.whole->var, outer * extents.at(relation.inner->var) + offsets.at(relation.inner->var));
}

void find_parts(const Relation& relation, Substitution& offsets, const Substitution& extents) {
  const Expr whole = offsets.at(relation.whole->var);
  const Expr& inner = extents.at(relation.inner->var);
  const Expr divisor = is_int(inner, 0) ? integer(1) : inner;
  offsets.try_emplace(relation.outer->var, cast(extents.at(relation.outer->var)->dtype, whole / divisor));
  offsets.try_emplace(relation.inner->var, cast(inner->dtype, whole % divisor));
}

}  // namespace

Substitution LoopTree::extents(Substitution of_roots, VarSet bound, const Facts& facts) const {
  for (size_t i = relations.size(); i-- > 0;) {
    const Relation& relation = relations[i];
    if (!relation.is_split() && bound.contains(relation.whole->var)) {
      bound.insert({relation.outer->var, relation.inner->var});
    } else if (bound.contains(relation.outer->var) || bound.contains(relation.inner->var)) {
      bound.insert(relation.whole->var);
    }
  }
  Substitution all = std::move(of_roots);
  for (const Relation& relation : relations) {
    if (!relation.is_split()) {
      const Expr extent = fused_extent(maximum(all.at(relation.outer->var), 0), all.at(relation.inner->var), facts);
      all[relation.whole->var] = facts.simplify(extent);
      continue;
    }
    const Expr whole = all.at(relation.whole->var);
    const Var& fixed = (relation.factor ? relation.inner : relation.outer)->var;
    Expr size = cast(whole->dtype, maximum(relation.factor ? relation.factor : relation.parts, 1));
    if (as_int(whole) && as_int(size) && !bound.contains(fixed)) size = minimum(size, maximum(whole, 1));
    all[fixed] = size;
    all[(relation.factor ? relation.outer : relation.inner)->var] = facts.simplify(ceil_div(whole, size));
  }
  return all;
}

Substitution LoopTree::offsets_of_roots(Substitution given, const Substitution& extents) const {
  for (size_t i = relations.size(); i-- > 0;) {
    (relations[i].is_split() ? find_whole : find_parts)(relations[i], given, extents);
  }
  return given;
}

Substitution LoopTree::offsets_of_leaves(Substitution of_roots, const Substitution& extents) const {
  for (const Relation& relation : relations)
    (relation.is_split() ? find_parts : find_whole)(relation, of_roots, extents);
  return of_roots;
}

Expr LoopTree::guard(AxisKind kind, const Substitution& offsets, const Substitution& extents,
                     const Facts& facts) const {
  Expr condition = boolean(true);
  for (const Relation& relation : relations) {
    if (!relation.is_split() || relation.whole->kind != kind) continue;
    const Expr& extent = extents.at(relation.whole->var);
    if (facts.proves(eq(extents.at(relation.outer->var) * extents.at(relation.inner->var), extent))) continue;
    condition = both(condition, lt(offsets.at(relation.whole->var), extent));
  }
  return condition;
}

VarSet LoopTree::covered_by(VarSet chosen) const {
  for (size_t i = relations.size(); i-- > 0;) {
    const Relation& relation = relations[i];
    if (!relation.is_split() && chosen.contains(relation.whole->var)) {
      chosen.insert({relation.outer->var, relation.inner->var});
    } else if (chosen.contains(relation.outer->var) && chosen.contains(relation.inner->var)) {
      chosen.insert(relation.whole->var);
    }
  }
  return chosen;
}

Compute map_exprs(Compute compute, const ExprRewriter& rewriter) {
  for (Expr& value : compute.values) value = rewriter(value);
  if (compute.reduction) rewrite_in_place(*compute.reduction, rewriter);
  return compute;
}

Facts facts_of_sizes(const std::vector<Operation>& ops) {
  Function function;
  for (const Operation& op : ops) {
    for (const Expr& size : op->outputs[0].shape) {
      if (size->op == Op::Var) function.symbols.push_back(size);
    }
  }
  return {function, Kernel()};
}

}  // namespace tw::te
