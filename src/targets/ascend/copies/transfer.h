#pragma once

#include "targets/ascend/copies/window.h"

// Copies between global memory and UB, as DataCopyPad makes them: runs of consecutive elements at any distance in
// global memory, each of which takes whole blocks in UB.

namespace tw::ascend {

/// What keeps DataCopyPad from making a copy between global memory and UB.
enum class Obstacle : uint8_t {
  None,
  /// The elements of a row are not known to be consecutive in global memory.
  GlobalStride,
  /// The tile's type, alignment or edges; a padded temporary has none of these.
  Tile,
};

Obstacle obstacle_to(const Copy& copy, const Facts& facts);

/// Requires: there is no obstacle, and the operands read no memory.
Block lower_transfer(const Copy& copy, const Facts& facts, const Span& span);

/// The copy's fallback, or zero.
Expr fallback_of(const Copy& copy);

}  // namespace tw::ascend
