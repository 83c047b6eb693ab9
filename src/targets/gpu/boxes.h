#pragma once

#include <optional>

#include "analysis/facts.h"

// Loops over a matrix that move a box of a tensor. The matrix's columns run along the tensor's last dimension. Its rows
// run over one other dimension, or over several in row-major order, as the pixels of a patch of an image do.

namespace tw::gpu {

/// The box that a parallel loop accesses through `access`, if it is one and only the tensor's edges cut it.
std::optional<Region> box_accessed_by(const Stmt& loop, const Expr& access, const Facts& facts);

/// A `Copy` itself, or what a parallel loop that only fills a shared matrix from a box of global memory amounts to.
/// The source may then have more dimensions than the destination, so the result is no valid statement.
std::optional<Copy> as_box_copy(const Stmt& stmt, const Facts& facts);

/// The extents of each `rows` consecutive rows of the box, if they are a box themselves. The last extent is kept.
std::optional<std::vector<int64_t>> extents_of_rows(const Region& box, int64_t rows);

}  // namespace tw::gpu
