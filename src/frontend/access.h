#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "frontend/builder.h"

// Subscripts, and access to single elements.

namespace tw::frontend {

/// A whole buffer, a slice of one, or a point, which is an element or the corner of a region.
struct Selection {
  enum class Form : uint8_t { Whole, Slice, Point };

  Buffer buffer;
  Form form = Form::Whole;
  std::vector<Value> corner;
  /// Simplified, but not always constant.
  std::vector<Value> extents;
};

/// `begin:end`, where either may be missing; or, if `is_slice` is false, the index `begin`.
struct Subscript {
  bool is_slice = false;
  std::optional<Value> begin;
  std::optional<Value> end;
};

[[nodiscard]] Selection select_whole(const Buffer& buffer);
/// An index that is provably negative counts from the end.
[[nodiscard]] Selection subscript(Builder& builder, const Buffer& buffer, const std::vector<Subscript>& subscripts);

/// The element `offset` after a point along the last dimension, masked to its buffer if that is global.
[[nodiscard]] Expr element_place(Builder& builder, const Selection& point, int offset = 0);
/// What a read outside `buffer` gives.
[[nodiscard]] Expr outside_value(Builder& builder, const Buffer& buffer);
[[nodiscard]] Value load_element(Builder& builder, const Selection& point);
void store_element(Builder& builder, const Selection& point, const Value& value);
[[nodiscard]] Value address_of(Builder& builder, const Selection& selection);

}  // namespace tw::frontend
