#pragma once

#include "targets/ascend/hardware.h"
#include "targets/ascend/vector/instruction.h"

namespace tw::ascend {

/// Whether the buffer is in UB, or will be for want of a bank.
bool in_unified(const Buffer& buffer);

/// A UB tile whose rows start on block boundaries. No dimensions stand for one element.
Buffer make_padded_tile(std::string name, DType dtype, std::vector<int64_t> shape, const Span& span);

/// `pad_rows` for the tiles that the block allocates.
Block with_padded_rows(const Block& block);

/// The elements from the start of its tile to the region's corner.
Expr corner_offset(const Region& region);

}  // namespace tw::ascend
