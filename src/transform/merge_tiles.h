#pragma once

#include <optional>

#include "ir/function.h"

// A tile's size along an axis cannot be observed if the program only ever uses the tile's index `v` in the position
// `v * size + j`, where `j` runs along that axis, and treats each position alike. Two neighbours can then be one tile
// of twice the size. Both functions give nothing where they cannot prove that.

namespace tw {

/// Each block does the work of two neighbours along an axis of the grid. Requires: no statement observes the grid.
[[nodiscard]] std::optional<Kernel> merge_blocks(const Function& function, const Kernel& kernel, size_t axis);

/// Each step of the loop over `index` does the work of two. Products must sum over the axis.
[[nodiscard]] std::optional<Kernel> merge_steps(const Function& function, const Kernel& kernel, const Var& index);

}  // namespace tw
