#pragma once

#include <functional>

#include "frontend/access.h"

// The dialect's operations pair the elements of their operands in row-major order, whatever the operands' shapes.

namespace tw::frontend {

/// The elements of a tile that an operation goes through.
struct Elements {
  Buffer buffer;
  std::vector<Expr> corner;
  std::vector<Expr> extents;

  /// Nothing if only the running kernel can tell.
  [[nodiscard]] std::optional<int64_t> size() const;
  /// The indices of the element at `position`, in row-major order.
  [[nodiscard]] std::vector<Expr> indices(const Expr& position) const;
};

/// Refuses what is no tile. If `open_ended`, a point stands for the rest of its row.
[[nodiscard]] Elements read_elements(Builder& builder, std::string_view what, const Selection& selection,
                                     bool open_ended = false);
/// Refuses operands that differ in size, and returns that size.
[[nodiscard]] Expr common_size(Builder& builder, std::string_view what, const std::vector<Elements>& operands);
/// Whether writing `destination` may change an element of `source` other than its own partner.
[[nodiscard]] bool may_clobber(const Builder& builder, const Elements& destination, const Elements& source);

/// One parallel loop over the first `count` elements of several operands. Where it can, it has a dimension for each
/// dimension of any operand, so that all indices are affine.
class ElementLoop {
 public:
  /// Each iteration takes `group` elements. `period`, if positive, is one more size that the dimensions respect.
  ElementLoop(Builder& builder, const std::vector<Elements>& operands, const Expr& count, int64_t group = 1,
              int64_t period = 0);

  /// The position, in row-major order, of the iteration's element `member`; modulo `period`, if that is positive.
  [[nodiscard]] Expr position(int64_t member = 0, int64_t period = 0) const;
  [[nodiscard]] std::vector<Expr> indices(const Elements& operand, int64_t member = 0, int64_t period = 0) const;
  [[nodiscard]] Expr element(const Elements& operand, int64_t member = 0) const;
  /// Ends the loop with its one statement. If `staged`, all reads come before all writes.
  void store(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& value, bool staged) const;

 private:
  Builder& builder_;
  Parallel loop_;
  /// The elements that a step of each variable passes.
  std::vector<int64_t> steps_;
  /// Each variable walks along one dimension of each operand.
  bool is_affine_ = true;
  /// The operands have one shape with run-time extents, and each variable is one of its dimensions.
  bool is_ragged_ = false;
};

}  // namespace tw::frontend
