#pragma once

#include "sim/state.h"

namespace tw::sim {

/// Runs every block, one cluster after another. More clusters start only while those that run wait for the grid or may
/// be polling. Fails if nobody can go on.
void run_blocks(Launch& launch);

}  // namespace tw::sim
