#pragma once

#include <optional>
#include <string>

#include "analysis/facts.h"

// What the cube core can do besides multiplying: it has no arithmetic, and moves data only along
// global memory -> L1 -> L0A or L0B, and L0C -> global memory.

namespace tw::ascend {

/// A `Copy`, or a parallel loop that is one but for these flags.
struct Move {
  Region source;
  Region destination;
  Expr fallback;
  /// Of a matrix.
  bool transposes = false;
  /// Negative values become zero.
  bool rectifies = false;
  /// To the destination, atomically.
  bool adds = false;
};

std::optional<Move> as_move(const Stmt& stmt, const Facts& facts);
/// Requires: it does not transpose.
Stmt statement_of(const Move& move, const Span& span);

/// The dimensions of a global region that line up with the rows and the columns of a tile's matrix. One of extent 1 may
/// have none.
struct MatrixAxes {
  std::optional<size_t> rows;
  std::optional<size_t> columns;
};

/// Requires: the squeezed extents are equal, and only the tile's last two may exceed 1.
MatrixAxes matrix_axes(const Region& global, const Region& tile);

/// The elements in a row of a fractal.
int64_t fractal_columns(DType dtype);
/// The side of the squares in which a matrix is transposed.
int64_t square_side(DType dtype);

/// Why the cube core cannot run the statement if each of its tiles is in the bank that `bank_of` gives; empty if it
/// can.
std::string cube_obstacle(const Stmt& stmt, const Facts& facts, const std::function<Bank(const Buffer&)>& bank_of);

}  // namespace tw::ascend
