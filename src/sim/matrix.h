#pragma once

#include "sim/state.h"

// Tensor-core instructions, decoded by the rules of the PTX ISA.

namespace tw::sim {

/// `LoadMatrix` and `StoreMatrix`.
void move_matrices(const Turn& turn);
void multiply_in_warp(const Turn& turn);
void multiply_sparse_in_warp(const Turn& turn);
/// Runs one wgmma for all four warps of the turn's warpgroup, which have met at it.
void multiply_in_warpgroup(const Turn& turn);
void wait_for_wgmma(const Turn& turn);

}  // namespace tw::sim
