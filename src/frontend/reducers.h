#pragma once

#include "frontend/access.h"
#include "frontend/buffers.h"

// A reducer is a fragment whose elements many iterations of a parallel loop may update, as in `r[i] += x[i, j]`.
// Each such statement gets a fragment with an element for each iteration, so it stays in the iteration's own thread:
//
//     for k: parallel i, j: r[i] += x[k, i, j]   ==>   for k: parallel i, j: shares[i, j] += x[k, i, j]
//     finalize r                                       r[i] += the sum of shares[i, j] over j;  shares = 0
//
// Where the index is more than the loop's variables and constants, the updates are atomics on a shared tile.

namespace tw::frontend {

/// It starts at the identity of `op`, which is `Add`, `Min` or `Max`.
Buffer allocate_reducer(Builder& builder, const std::string& name, DType dtype, const Sizes& shape, Op op);
void finalize_reducer(Builder& builder, const Selection& reducer);

/// The body of a finished launch, with its reducers as plain fragments. Refuses one that is used while updates wait.
[[nodiscard]] Block expand_reducers(const Builder& builder, const Kernel& kernel, const Reducers& reducers);

}  // namespace tw::frontend
