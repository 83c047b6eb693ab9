#pragma once

#include "ir/stmt.h"

namespace tw::gpu {

/// Loads the two aligned vectors from the place `aligned` on, and puts the 16 bytes that start `shift` elements into
/// them in `registers`, from element `first` on. Requires: `shift` and `first` are below, and a multiple of, a vector.
Block shifted_load(const Expr& aligned, const Expr& shift, const Buffer& registers, const Expr& first,
                   const Span& span);

}  // namespace tw::gpu
