#pragma once

#include "layout/layout.h"

namespace tw {

/// How a tile should meet memory.
struct Coalescing {
  /// The axis along which elements are neighbours in memory.
  int axis = 0;
  /// Neighbours that one thread should hold; it divides that axis.
  int64_t vector = 1;
  int64_t element_bits = 32;
  /// More threads than this along the axis gain nothing.
  int64_t threads = 32;
};

/// Spreads a tile over `threads` with no replicas, in few registers, with neighbouring threads on neighbouring
/// elements.
Layout blocked(const Shape& shape, int64_t threads, const Coalescing& coalescing);

/// Every thread holds every element, in row-major order.
Layout held_whole(const Shape& shape, int64_t threads);

/// Element i, counted row-major, is on thread `i % threads`. Nothing if digits cannot say that.
std::optional<Layout> dealt(const Shape& shape, int64_t threads);

/// How warps share a tensor-core product: they interleave in strips of 16 rows, and cut the columns into equal parts.
struct WarpGrid {
  int64_t rows = 1;
  int64_t columns = 1;
  /// Warps left over repeat the others' work.
  int64_t copies = 1;
};

/// The accumulator of both mma.sync and wgmma.
Layout accumulator_layout(int64_t m, int64_t n, const WarpGrid& warps);

/// Register operands, for elements of which `packed` fill a 32-bit register. `k_axis` is the axis of `shape` that is K.
Layout left_operand_layout(const Shape& shape, int k_axis, int64_t packed, const WarpGrid& warps);
Layout right_operand_layout(const Shape& shape, int k_axis, int64_t packed, const WarpGrid& warps);

}  // namespace tw
