#pragma once

#include <optional>
#include <vector>

#include "frontend/builder.h"
#include "te/tensor.h"

// Operators that move elements and compute nothing.

namespace tw::ops {

using te::Tensor;

/// One size may be -1, for whatever is left.
Tensor reshape(const Tensor& x, std::vector<Expr> shape);
/// A matrix, whose rows are the dimensions before `axis`.
Tensor flatten(const Tensor& x, int64_t axis = 1);
/// Inserts dimensions of size 1, which are `axes` of the result.
Tensor expand_dims(const Tensor& x, const std::vector<int64_t>& axes);
/// Removes dimensions of size 1: `axes`, or all.
Tensor squeeze(const Tensor& x, const std::optional<std::vector<int64_t>>& axes);
/// Dimension d of the result is `axes[d]` of `x`. Nothing reverses them.
Tensor transpose(const Tensor& x, const std::optional<std::vector<int64_t>>& axes);
Tensor broadcast_to(const Tensor& x, const std::vector<Expr>& shape);
/// `x` and `shape` broadcast against each other.
Tensor expand(const Tensor& x, const std::vector<Expr>& shape);
Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis);
/// Makes one dimension, which is `axis` of the result, of the panels along `panel_axis` and the last dimension.
Tensor join_panels(const Tensor& x, int64_t panel_axis, int64_t axis);

/// Python's `begin:end:step` along one dimension.
struct Slice {
  int64_t axis = 0;
  std::optional<int64_t> begin;
  std::optional<int64_t> end;
  int64_t step = 1;
};
Tensor slice(const Tensor& x, const std::vector<Slice>& slices);

/// What becomes of an index outside its dimension. With `Wrap`, -1 is the last.
enum class OutOfRange : uint8_t { Clip, Wrap };
/// The dimensions of `indices` take the place of `axis`.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis, OutOfRange mode);

/// Surrounds `x` with `value`. There is a width before and after each dimension.
Tensor pad(const Tensor& x, const std::vector<int64_t>& before, const std::vector<int64_t>& after,
           const frontend::Value& value);

}  // namespace tw::ops
