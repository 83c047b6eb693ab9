#pragma once

#include "targets/ascend/job.h"

// The vector cores' tile operations. What these passes do not turn into calls becomes parallel loops over UB.

namespace tw::ascend {

/// Ensures: the rows of UB tiles start on block boundaries, except in tiles that are also read as flat arrays. A row is
/// the last dimension whose extent is not 1.
[[nodiscard]] Kernel pad_rows(const Kernel& kernel, const Job& job);

/// Requires: rows are padded. Ensures: each copy that touches global memory is one that DataCopyPad can make, and no
/// fill does. The others go through temporaries, which can then be double-buffered.
[[nodiscard]] Kernel stage_copies(const Kernel& kernel, const Job& job);

/// Ensures: the vector cores have no copy, fill, reduction or scan of UB or global memory, and no parallel loop
/// of an atomic that stores can do.
[[nodiscard]] Kernel lower_copies(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
