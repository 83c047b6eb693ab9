#pragma once

#include "targets/ascend/cube/fractals.h"
#include "targets/ascend/cube/moves.h"

// Between global memory and the cube core. Each function requires that `cube_obstacle` finds nothing.

namespace tw::ascend {

/// Zeroes a region of a tile in L1.
Block zero_operand(const Region& region, const Fractals& tile, const Facts& facts, const Span& span);
/// From global memory to L1. Elements that do not exist become zeros.
Block load_operand(const Move& move, const Fractals& tile, const Facts& facts, const Span& span);
/// From L0C to global memory.
Block store_sums(const Move& move, const Fractals& tile, const Facts& facts, const Span& span);

}  // namespace tw::ascend
