#pragma once

#include <functional>
#include <unordered_set>

#include "analysis/effects.h"
#include "transform/repeat.h"

// Shorthand for the statements that the CPU's passes build.

namespace tw::cpu {

/// So many vectors in flight hide the latency of a running sum. A loop over accumulators that is no longer is always
/// unrolled, so they stay in registers.
constexpr int kIndependentVectors = 4;

inline Stmt assign(const Expr& place, const Expr& value) { return make_stmt(Store{place, value}); }
/// What the body defines ends with it.
inline Block scoped(Block body) { return {when(boolean(true), std::move(body))}; }
Stmt in_parallel(const std::string& name, int64_t count, const LoopBody& body);
/// Serial loops over the box, around `body`.
Block nest(const std::vector<Var>& vars, const std::vector<Expr>& extents, Block body);
/// Whether any of the statement's own expressions, such as the corner of a region, reads memory.
bool operands_read_memory(const Stmt& stmt);
/// The size of all the expressions at any depth.
int64_t count_nodes(const Block& body);

/// The variables that some statements define, at any depth.
class DefinedVars {
 public:
  explicit DefinedVars(const Block& block);

  [[nodiscard]] bool occur_in(const Expr& expr) const;
  /// Whether the expression may depend on the statements: it uses one of the variables, or reads memory.
  [[nodiscard]] bool may_change(const Expr& expr) const { return expr->reads_memory || occur_in(expr); }

 private:
  std::unordered_set<Expr, ExprHash> vars_;
};

/// Moves the buffers, which no region names, and their views to shared memory. If `index` is not null, there are
/// `copies` of each, and `index` picks one.
Block move_to_shared(const Block& block, const BufferSet& buffers, const Expr& index = {}, int64_t copies = 1);

}  // namespace tw::cpu
