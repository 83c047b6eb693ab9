#pragma once

#include "targets/ascend/job.h"

// From one program for a block to one for each kind of core. Until `split_cores`, the body keeps its meaning as a
// sequence of statements.

namespace tw::ascend {

/// Stores sums straight from their accumulator where they only pass through other tiles, a conversion and ReLU.
[[nodiscard]] Kernel forward_sums(const Kernel& kernel, const Job& job);

/// Gives every shared tile and fragment a bank. One that both kinds of core use becomes a tile on each, with copies
/// between them through a scratch tensor. Ensures: no statement touches tiles of both kinds of core, and those on the
/// cube core's tiles have no `cube_obstacle`.
[[nodiscard]] Kernel assign_banks(const Kernel& kernel, const Job& job);

/// Gives each vector core half the rows of the vector work in a mixed kernel, if the program leaves that to the
/// compiler and it is provably sound. The kernel then has a `vector_core`.
[[nodiscard]] Kernel divide_rows(const Kernel& kernel, const Job& job);

/// Orders the accesses of the two kinds of core to the global memory that they share, as the body has them, unless the
/// program has flags of its own. Keeps either kind from running so many blocks ahead that a flag overflows.
[[nodiscard]] Kernel insert_cross_flags(const Kernel& kernel, const Job& job);

/// Ensures: the body is one `OnCore` for each kind of core that has work; or, for vector cores alone, holds none. A
/// mixed kernel has a `vector_core`: work that was not divided goes to the first.
[[nodiscard]] Kernel split_cores(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
