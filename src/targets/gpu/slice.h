#pragma once

#include <unordered_set>

#include "ir/stmt.h"

namespace tw::gpu {

using StmtSet = std::unordered_set<Stmt>;

/// The statements of `block` that decide whether, how often and on what the `seeds` run, with the seeds themselves, in
/// their own order and nesting. Values that come from shared or global memory are not traced further.
Block slice(const Block& block, const StmtSet& seeds);

/// The same for whether and how often alone, without the seeds.
Block control_slice(const Block& block, const StmtSet& seeds);

}  // namespace tw::gpu
