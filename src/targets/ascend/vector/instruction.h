#pragma once

#include <string>
#include <vector>

#include "analysis/facts.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/copies/tiles.h"

// One element-wise vector instruction over a box of elements, as the fewest calls that the API's fields allow.

namespace tw::ascend {

struct Extent {
  /// I32, from 1 to `most`.
  Expr count;
  int64_t most = 1;
  /// While a loop is refined: a test has shown that `count` is at least 1.
  bool positive = false;

  static Extent of(int64_t count) { return {integer(count), count}; }
};

/// Outer dimensions first. With none, it has one element.
using Box = std::vector<Extent>;

/// Where a box's elements lie in UB.
struct Lanes {
  /// The place of the first, on a block boundary. Its last index may run on into later rows.
  Expr start;
  /// In elements, one for each dimension of the box. The last is 1, and the others are whole blocks or 0. In a source,
  /// the last may be 0 too: each row is then one block of equal values, as `Brcb` writes them.
  std::vector<int64_t> strides;
  /// Covers them all.
  Region region;

  /// Over the region's own extents, those of 1 included. Requires: its rows start on block boundaries.
  static Lanes of(const Region& region);
  [[nodiscard]] DType dtype() const { return start->buffer->dtype; }
  [[nodiscard]] Lanes advanced(const Expr& elements) const;
  /// The same bytes as elements of a type that is no wider.
  [[nodiscard]] Lanes as_type(DType type) const;
};

struct VectorInstruction {
  /// Such as "Add", "Muls", "Cast" or "Duplicate".
  std::string function;
  Lanes destination;
  /// At most two. Each coincides with the destination or does not overlap it.
  std::vector<Lanes> sources;
  /// What follows the tensors: a scalar, or a rounding mode.
  std::vector<PipeArgument> options;
  /// It also reads the destination.
  bool accumulates = false;
};

/// One call that writes the first tensor and reads the others; if it `accumulates`, it reads the first too. `rest`
/// follows the tensors.
[[nodiscard]] Stmt vector_call(std::string function, const std::vector<Lanes>& tensors,
                               const std::vector<PipeArgument>& rest, const Span& span, bool accumulates = false);

/// The calls, some perhaps in loops of `LoopKind::Share`, whose steps are independent. Only the box's elements are
/// written.
[[nodiscard]] Block issue(const VectorInstruction& instruction, const Box& box, const Span& span);

/// For a count form that takes no more than the repeats' field holds. Calls `make_call` for each run of elements that
/// is contiguous in all `operands`, with those moved to its start.
[[nodiscard]] Block for_each_run(std::vector<Lanes> operands, Box box, const Span& span,
                                 const std::function<Stmt(const std::vector<Lanes>&, const Expr& count)>& make_call);

/// The place's first bytes, in a view of its tile whose type is no wider.
[[nodiscard]] Expr retyped(const Expr& element, DType type);

/// The elements in a block.
inline int64_t block_elements(DType dtype) { return kBlockBytes / bytes(dtype); }

}  // namespace tw::ascend
