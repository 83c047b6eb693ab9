#pragma once

#include "analysis/uniformity.h"

namespace tw::gpu {

/// The buffers that a counted loop only stores to, each step in a slice of its own, as in `y[step, i] = ...`.
/// One step's stores then need no order against another's.
BufferSet stored_by_slices(const Function& function, const Stmt& holder, const Uniformity& uniformity);

}  // namespace tw::gpu
