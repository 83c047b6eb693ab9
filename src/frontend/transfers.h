#pragma once

#include <optional>
#include <string_view>

#include "frontend/access.h"

// Operations that move elements between regions.

namespace tw::frontend {

struct CopyOptions {
  /// Negative elements become zero.
  bool relu = false;
  /// What elements outside the source read as, in place of the tensor's own such value.
  std::optional<Value> padding;
};

/// A point is the corner of a region shaped like the other operand. Extents of 1 are dropped and the rest paired.
/// The operand nearest the registers says how much is moved, and the end of a slice is a mask.
void copy(Builder& builder, const Selection& source, const Selection& destination, const CopyOptions& options = {});
/// The same as one tile operation, which `what` must be.
[[nodiscard]] Copy tile_copy(Builder& builder, std::string_view what, const Selection& source,
                             const Selection& destination);
void fill(Builder& builder, const Selection& destination, const Value& value);
/// Swaps the last two dimensions.
void transpose(Builder& builder, const Selection& source, const Selection& destination,
               const CopyOptions& options = {});
/// `options` are (row_tile, column_tile, kernel, stride, dilation, pad).
void im2col(Builder& builder, const Buffer& image, const Selection& destination, const std::vector<Value>& options);

}  // namespace tw::frontend
