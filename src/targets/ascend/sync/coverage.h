#pragma once

#include "analysis/facts.h"

namespace tw::ascend {

/// Whether the block reads nothing of the tile, which is no view, but what it has itself written there before.
/// `facts` hold at its start.
bool writes_before_reading(const Block& block, const Buffer& tile, const Facts& facts);

}  // namespace tw::ascend
