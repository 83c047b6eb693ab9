#pragma once

#include <unordered_set>

#include "analysis/facts.h"
#include "ir/walk.h"
#include "te/tensor.h"

// The arithmetic of splits and fusions. Axes are known by their variables, and an offset counts from an axis's start.

namespace tw::te {

using VarSet = std::unordered_set<Var, ExprHash>;

/// `whole = outer * extent(inner) + inner`. A split makes the parts from the whole, and a fusion the whole from them.
struct Relation {
  Axis whole;
  Axis outer;
  Axis inner;
  /// A split has one of these: the extent of its inner part, or of its outer part.
  Expr factor;
  Expr parts;

  [[nodiscard]] bool is_split() const { return factor || parts; }
};

/// How a stage's loops, the leaves, come from its operation's axes, the roots.
struct LoopTree {
  /// The spatial axes, the reduction axes, then any loops of one step that were added.
  std::vector<Axis> roots;
  std::vector<Relation> relations;
  /// Outermost first.
  std::vector<Axis> leaves;

  /// Every axis's extent, from those of the roots. A factor above the extent is clamped, unless its part leads to one
  /// of the `bound` leaves.
  [[nodiscard]] Substitution extents(Substitution of_roots, VarSet bound, const Facts& facts) const;
  /// Every axis's offset, from those of the leaves. An axis whose offset is `given` keeps it.
  [[nodiscard]] Substitution offsets_of_roots(Substitution given, const Substitution& extents) const;
  /// Every axis's offset, from those of the roots.
  [[nodiscard]] Substitution offsets_of_leaves(Substitution of_roots, const Substitution& extents) const;
  /// False where a split of an axis of this kind runs past its end.
  [[nodiscard]] Expr guard(AxisKind kind, const Substitution& offsets, const Substitution& extents,
                           const Facts& facts) const;
  /// The `chosen` leaves, and the axes that they run through in full.
  [[nodiscard]] VarSet covered_by(VarSet chosen) const;
};

/// The definition with `rewriter` applied to each of its expressions, but not to the bounds of its axes.
Compute map_exprs(Compute compute, const ExprRewriter& rewriter);
/// Knows that the variables which are sizes of these operations are not negative.
Facts facts_of_sizes(const std::vector<Operation>& ops);

}  // namespace tw::te
