#pragma once

#include "analysis/effects.h"
#include "analysis/facts.h"
#include "targets/cpu/passes.h"

// The one form in which parallel loops, copies, fills and reductions are fused.

namespace tw::cpu {

/// Joins the values that `element` takes along a sweep's last axis into `total`. Both have the accumulator's type.
struct Reduction {
  Var element;
  Var total;
  Combiner combiner;
  Span span;
};

/// A parallel loop over a box that may also reduce its rows. With no axes, it is one statement that runs once.
struct Sweep {
  /// Sweeps share their variables by position, so equal indices mean the same element. No extent is 1.
  std::vector<Var> vars;
  std::vector<int64_t> extents;
  /// Defines the reductions' elements.
  Block body;
  std::vector<Reduction> reductions;
  /// Stores the totals, once for each row.
  Block finish;
  /// Run with the body, but are kept from the analyses, to which an address looks like a write.
  Block prefetches;
  /// It only computes and stores, on consecutive elements along the last axis, so it is sure to run as vectors.
  bool streams = false;
  Span span;
  /// The statement that it stands for, until it is changed.
  Stmt original;

  [[nodiscard]] Block code() const;
  void rewrite_exprs(const std::function<Expr(const Expr&)>& rewriter);
  /// Whether the iterations visit each element of the place's on-chip buffer once, in the buffer's own order.
  [[nodiscard]] bool covers(const Expr& place) const;
  /// The dimension that all the accesses of an on-chip buffer index with just `var`, if there is one.
  [[nodiscard]] std::optional<size_t> dimension_of(const Buffer& buffer, const Var& var) const;
};

/// Nothing if the statement may not be reordered or cut up. `axes` holds the shared variables, and grows as needed.
std::optional<Sweep> as_sweep(const Stmt& stmt, std::vector<Var>& axes, const Facts& facts, const Job& job);

/// Whether all that passes between the two stays among iterations that agree on the first `axes` axes.
bool meet_only_along(const Sweep& first, const Sweep& second, size_t axes, const Job& job);

/// A run that reads its rows, works on them and then writes them leaves memory idle in between. So its longest sweep
/// after the first prefetches what the next block will read, and what this one will write.
void add_prefetches(std::vector<Sweep>& run, const Var& block);

Block lower_sweep(const Sweep& sweep, const Job& job);

/// Each row is joined into a few vectors, and those of several rows are then folded together.
Block lower_reducing_sweep(const Sweep& sweep, const Job& job);

/// Lowers the sweeps in order. Neighbours whose rows overflow the nearest cache take turns on a few rows at a time.
/// `temporaries` hold nothing before the first sweep or after the last, and shrink to those rows where they can.
Block lower_by_rows(const std::vector<Sweep>& sweeps, const BufferSet& temporaries, const Job& job);

}  // namespace tw::cpu
