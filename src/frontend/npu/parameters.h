#pragma once

#include "ir/function.h"

// How a call from Python may differ from the parameters that a program declares.

namespace tw::frontend {

/// The tensor parameters at `positions` become scratch, which each call allocates.
[[nodiscard]] Function with_workspaces(Function function, const std::vector<size_t>& positions);

/// Each pair is a tensor parameter's position and one of its dimensions, the outermost that is not 1. That dimension
/// becomes a symbol, and accesses are clipped to it.
[[nodiscard]] Function with_open_sizes(Function function, const std::vector<std::pair<size_t, size_t>>& dimensions);

}  // namespace tw::frontend
