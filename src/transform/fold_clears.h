#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tw {

/// Replaces each zero fill of a chosen tile by the clear flag of the product that follows it, if that is its next use.
/// Where the product is in a loop that may not run, the fill moves to a branch after the loop.
[[nodiscard]] Block fold_clears(Block block, const std::function<bool(const Buffer&)>& is_chosen);

}  // namespace tw
