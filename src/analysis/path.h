#pragma once

#include <functional>

#include "analysis/facts.h"
#include "ir/walk.h"

namespace tw {

/// How control reaches a statement. `Facts` proves what holds on every run; this finds one run on which something
/// happens.
struct Path {
  /// A loop's variable, or a block or thread index.
  struct Index {
    Var var;
    Expr begin;
    Expr end;
    Span span;
    /// Every value in the range is taken: no jump cuts the loop short.
    bool complete = true;
  };
  struct Guard {
    Expr condition;
    Span span;
  };

  /// Outer ones first.
  std::vector<Index> indices;
  /// The conditions of enclosing branches and `While` loops, and the opposites of those under which control has jumped
  /// away.
  std::vector<Guard> guards;
  int first_thread = 0;
  int threads = 0;

  /// Replaces snapshots that read no memory by their values.
  [[nodiscard]] Expr expand(const Expr& expr) const { return substitute(expr, snapshots); }
  /// Gives each index whose bounds are then constant its first value, or its last if `wants_last` says so.
  [[nodiscard]] Substitution corner(const std::function<bool(const Var&)>& wants_last) const;

  Substitution snapshots;
};

/// Every statement that is not proved unreachable, outer ones first.
void visit_with_paths(const Function& function, const Kernel& kernel,
                      const std::function<void(const Stmt&, const Facts&, const Path&)>& visitor);

}  // namespace tw
