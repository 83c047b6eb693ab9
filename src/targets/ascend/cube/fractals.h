#pragma once

#include "targets/ascend/calls.h"

namespace tw::ascend {

/// How the matrices of a tile in L1 or L0C are stored. Each is cut into strips of `strip_rows`, and each strip into
/// blocks of `block_columns`, which are row-major. With one strip that is the format Nz, and with strips of 16 rows Zz.
class Fractals {
 public:
  /// `is_transposed`: some of it is transposed on its way to L0. That takes squares whose fractals are neighbours.
  Fractals(const Buffer& tile, bool is_transposed);

  /// Its shape is the tile's leading dimensions, then strips, blocks, rows and columns.
  [[nodiscard]] const Buffer& storage() const { return storage_; }
  [[nodiscard]] int64_t strip_rows() const { return strip_rows_; }
  [[nodiscard]] int64_t block_columns() const { return block_columns_; }
  [[nodiscard]] int64_t blocks() const { return blocks_; }
  [[nodiscard]] bool has_strips() const { return has_strips_; }
  /// In fractals: from one to the one below it, and to the one on its right.
  [[nodiscard]] int64_t row_step() const { return has_strips_ ? blocks_ : 1; }
  [[nodiscard]] int64_t column_step() const;

  /// The place at these offsets from the corner of a region of the tile. Requires: it starts a block's row.
  [[nodiscard]] Expr at(const Region& region, const Expr& row, const Expr& column) const;
  /// The storage under a region of the tile, once its extents are rounded up to multiples of `granule`.
  [[nodiscard]] Region under(const Region& region, int64_t granule = 1) const;

 private:
  Buffer storage_;
  int64_t strip_rows_ = 0;
  int64_t block_columns_ = 0;
  int64_t blocks_ = 0;
  bool has_strips_ = false;
};

inline int64_t rows_of(const Region& matrix) { return matrix.extents[matrix.extents.size() - 2]; }
inline int64_t columns_of(const Region& matrix) { return matrix.extents.back(); }

/// Zeroes `repeats` runs of `length` units from `start`, with `gap` units between them. A unit is a block in L1, and a
/// fractal in L0A and L0B.
Stmt zero_runs(const Expr& start, int64_t repeats, const Expr& length, const Expr& gap, const Region& written,
               const Span& span);

}  // namespace tw::ascend
