#pragma once

#include "ir/stmt.h"

namespace tw::cpu {

/// Two axes of a region, whose other extents are 1. Elements that do not exist read as zero.
struct Matrix {
  Region region;
  size_t row_axis = 0;
  size_t column_axis = 1;

  /// The region's last two axes.
  static Matrix of(const Region& region);

  [[nodiscard]] int64_t rows() const { return region.extents[row_axis]; }
  [[nodiscard]] int64_t columns() const { return region.extents[column_axis]; }
  [[nodiscard]] const Buffer& buffer() const { return region.buffer; }
  [[nodiscard]] DType dtype() const { return region.buffer->dtype; }
  [[nodiscard]] bool is_global() const { return region.buffer->scope == Scope::Global; }
  [[nodiscard]] bool is_row_major() const { return row_axis < column_axis; }

  [[nodiscard]] Matrix transposed(bool really = true) const;
  [[nodiscard]] Matrix part(const Expr& row, const Expr& column, int64_t rows, int64_t columns) const;
  [[nodiscard]] Matrix strip(const Expr& row, int64_t rows) const { return part(row, integer(0), rows, columns()); }

  /// The place of an element that exists, or of several if an offset is a ramp.
  [[nodiscard]] Expr at(const Expr& row, const Expr& column, const Expr& mask = {}) const;
  [[nodiscard]] Expr exists(const Expr& row, const Expr& column) const;
  [[nodiscard]] Expr all_exist() const;
  /// False if it lies wholly past an end.
  [[nodiscard]] Expr starts_in_time() const;
  /// Zero where the element does not exist or `wanted` is false.
  [[nodiscard]] Expr read(const Expr& row, const Expr& column, const Expr& wanted = boolean(true)) const;
};

}  // namespace tw::cpu
