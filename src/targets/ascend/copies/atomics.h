#pragma once

#include <functional>

#include "analysis/facts.h"

namespace tw::ascend {

/// Whether a store to global memory can do this.
bool is_atomic_store(const Atomic& atomic);

/// The block, with its stores to global memory joined into what is there.
Block with_atomic_stores(Op op, DType dtype, const Block& stores, const Span& span);

using CopyLowering = std::function<Block(const Block&, const Facts&)>;

/// A parallel loop of one atomic on global memory, as stores that combine with what is there. `lower` turns copies into
/// calls. Nothing for any other statement, or if the hardware has no such store.
std::optional<Block> lower_atomic_loop(const Function& function, const Stmt& stmt, const Facts& facts,
                                       const CopyLowering& lower);

}  // namespace tw::ascend
