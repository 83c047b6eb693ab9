#pragma once

#include "analysis/facts.h"

namespace tw::ascend {

/// A copy or fill of global memory as simpler ones, with temporaries; these may need the same treatment in turn.
/// Nothing if the statement is as simple as can be, or of another kind. If `frugal`, large copies go in pieces.
std::optional<Block> through_temporaries(const Function& function, const Stmt& stmt, const Facts& facts, bool frugal);

/// Whether the statement is a tile operation on UB and global memory alone.
bool is_vector_tile_operation(const Stmt& stmt);

/// Snapshots of the operands that read memory, then the statement with those. Nothing if there are none.
std::optional<Block> with_operands_read(const Stmt& stmt);

}  // namespace tw::ascend
