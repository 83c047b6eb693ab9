#pragma once

#include <span>

#include "sim/state.h"

namespace tw::sim {

/// Runs a tile operation by its definition: once for each distinct set of operands among the threads that reach it, and
/// for every thread if it writes a local buffer.
void run_tile_operation(std::span<const Turn> turns);

}  // namespace tw::sim
