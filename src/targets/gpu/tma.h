#pragma once

#include "targets/gpu/plan.h"

// When the tensor memory accelerator can move a box, and the statements that make it do so.
// An obstacle is the reason why it cannot, or empty.

namespace tw::gpu {

/// Requires: the copy is between global and shared memory. It may come from `as_box_copy`.
std::string obstacle_to_tma_copy(const Lowering& lowering, const Copy& copy, const Facts& facts);
/// Whether TMA could do the load if the rows of its tensor were padded.
bool only_pitch_prevents_tma(const Lowering& lowering, const Copy& copy, const Facts& facts);

/// Requires: no obstacle. A load completes on `barrier`. With `rank` not null, each block of the kernel's cluster loads
/// its part for all of them.
Block move_by_tma(Lowering& lowering, const Copy& copy, const Expr& barrier, const Expr& rank, const Span& span);
/// Whether `move_by_tma` can split the tile among a cluster.
bool can_multicast(const Lowering& lowering, const Copy& copy, int cluster);

/// Judges the destination alone.
std::string obstacle_to_tma_store(const Lowering& lowering, const Region& destination, const Facts& facts);

/// Moves the box of `rows` by `columns` at that offset in a region, whose rows run over all dimensions but the last.
struct Box {
  Expr row;
  Expr column;
  int64_t rows = 1;
  int64_t columns = 1;
  int swizzle = 0;
};

/// Adds the tensor map to the launch, unless an equal one is there. The shared operands are left to the caller.
TensorCopy tensor_copy(GpuLaunch& launch, const Region& region, const Box& box);

}  // namespace tw::gpu
