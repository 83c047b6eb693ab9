#pragma once

#include "targets/gpu/crew.h"

// An element's partner is at its index with some bits flipped, as in `x[i ^ 4]`. Where the layout's digits are made of
// those bits, the partner is at the same thread and register with some bits flipped, and no index need be computed.

namespace tw::gpu {

/// The loop, with its reads of partners turned into reads of new fragments, after the statements that fill those.
/// Requires: the loop and its fragments have layouts.
Block fetch_partners(Lowering& lowering, const Stmt& stmt, const Facts& facts);

/// Lowers a loop that `fetch_partners` made: to moves within a thread, shuffles within a warp, or else shared memory.
Block lower_partner_loop(const Crew& crew, const Stmt& stmt, const Flip& flip);

}  // namespace tw::gpu
