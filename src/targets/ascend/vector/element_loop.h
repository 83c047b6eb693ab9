#pragma once

#include <functional>
#include <optional>
#include <stdexcept>

#include "targets/ascend/vector/instruction.h"

// The form in which both staging and vectorising see a parallel loop.

namespace tw::ascend {

/// Says why a loop stays scalar.
class NotVectorizable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Assignment {
  /// Its mask holds the conditions of the branches that it stood in.
  Expr place;
  Expr value;
  /// Set for a relaxed atomic whose old value is not used.
  std::optional<Op> atomic;
};

/// A parallel loop without control flow. Every load happens before any assignment, and is safe at every point of the
/// box, whatever selects it stands in.
struct ElementLoop {
  std::vector<Var> vars;
  Box box;
  std::vector<Assignment> assignments;
  Span span;

  [[nodiscard]] bool varies(const Expr& expr) const;
  [[nodiscard]] Facts inside(Facts facts) const;
  [[nodiscard]] std::vector<int64_t> largest_shape() const;
  /// Applies `rewriter` to each place and each value as a whole.
  [[nodiscard]] ElementLoop mapped(const std::function<Expr(const Expr&)>& rewriter) const;
  [[nodiscard]] ElementLoop with(std::vector<Assignment> others) const { return {vars, box, std::move(others), span}; }
  /// Every subexpression of the places and values.
  void visit_parts(const std::function<void(const Expr&)>& visitor) const;
  /// The place of the current point in a new UB tile of the box's shape, whose `Allocate` is added to `out`.
  [[nodiscard]] Expr new_tile(std::string name, DType dtype, Block& out) const;
  [[nodiscard]] Stmt as_parallel() const;
};

/// An index as `base` plus a constant multiple of each of a loop's variables.
struct LinearIndex {
  Expr base;
  std::vector<int64_t> steps;
};

[[nodiscard]] std::optional<LinearIndex> linear_in(const Expr& index, const std::vector<Var>& vars);

[[nodiscard]] Expr with_mask(const Expr& element, const Expr& mask);
[[nodiscard]] Expr all_of(const std::vector<Expr>& conditions);
/// The place's mask without the terms that only keep it inside its buffer.
[[nodiscard]] Expr mask_beyond_bounds(const Expr& element, const Facts& inside);
/// Masks the loads that `facts` cannot prove to be inside their buffers.
[[nodiscard]] Expr with_checked_loads(const Expr& expr, const Facts& facts);
/// The same if a select, mask, `And` or `Or` may skip a load, so that all operands can be evaluated. Simplifying undoes
/// this.
[[nodiscard]] Expr with_eager_choices(const Expr& expr, const Facts& facts);

/// Loops that do in turn what the parallel loop does: more than one if it loads what it may have stored. The tiles that
/// carry values between them are allocated in `out`. Throws `NotVectorizable`.
[[nodiscard]] std::vector<ElementLoop> flatten_body(const Function& function, const Stmt& parallel, const Facts& facts,
                                                    Block& out);

using LoopLowering = std::function<Block(const ElementLoop&, const Facts&)>;

/// Runs `lowering` on the loop, or on its parts, once: no load is invariant; masks that bound a variable have become
/// extents; no extent is 1 or less; interleaved stores are joined; and the variables are in the order of the first
/// place's dimensions.
[[nodiscard]] Block refine(ElementLoop loop, Facts facts, const LoopLowering& lowering);

/// The loop without the first steps of a variable, if a term of all its masks rules those out.
[[nodiscard]] std::optional<ElementLoop> without_masked_start(const ElementLoop& loop, const Facts& facts);

/// A loop of `kind` over strips of `size` steps of one dimension, each of them refined and lowered.
[[nodiscard]] Block in_strips(const ElementLoop& loop, size_t dimension, int64_t size, LoopKind kind,
                              const Facts& facts, const LoopLowering& lowering);

/// Cuts the outermost dimension so that a strip is at most `1 / parts` of the box, if that dimension is long enough.
[[nodiscard]] Block in_smaller_strips(const ElementLoop& loop, int64_t parts, LoopKind kind, const Facts& facts,
                                      const LoopLowering& lowering);

/// Flattens, refines and lowers a parallel loop. Throws `NotVectorizable`.
[[nodiscard]] Block lower_parallel(const Function& function, const Stmt& parallel, const Facts& facts,
                                   const LoopLowering& lowering);

}  // namespace tw::ascend
