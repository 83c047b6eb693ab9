#pragma once

#include "targets/ascend/job.h"

// The vector cores' arithmetic.

namespace tw::ascend {

/// Requires: the cores are split, if the kernel uses the cube. Ensures: a parallel loop that computes on a vector core
/// reaches global memory through copies to and from tiles. The accesses that no copy can make get loops of their own.
[[nodiscard]] Kernel stage_loops(const Kernel& kernel, const Job& job);

/// Turns the vector cores' parallel loops into vector instructions, in strips if their temporaries would not fit
/// otherwise. The loops that it leaves have a note that says why.
[[nodiscard]] Kernel vectorize_loops(const Kernel& kernel, const Job& job);

/// Ensures: scalar code on the vector cores has no `exp`, `log` or other function that the scalar unit lacks.
[[nodiscard]] Kernel vectorize_scalar_functions(const Kernel& kernel, const Job& job);

}  // namespace tw::ascend
