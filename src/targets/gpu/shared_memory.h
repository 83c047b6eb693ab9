#pragma once

#include "targets/gpu/plan.h"
#include "transform/pack_buffers.h"

// A swizzled tile of R rows is a series of panels, each R rows of W bytes, where W is 32, 64 or 128. Within a panel the
// 16-byte pieces of a row are permuted by an XOR with the row's number, as TMA and wgmma expect. Dimensions before the
// last two are row-major.

namespace tw::gpu {

constexpr int kWidestSwizzle = 128;
constexpr int kNarrowestSwizzle = 32;

/// The widest swizzle that fits the tile's shape and divides `multiple_bytes`, or 0.
int widest_swizzle(const Buffer& tile, int64_t multiple_bytes = 0);

/// Shared buffers that must stay row-major: a view or an address shows their layout.
BufferSet row_major_tiles(const Block& block);

/// Packs the kernel's shared buffers, overlapping those that are never live together.
Arrangement arrange_shared(const Lowering& lowering);

}  // namespace tw::gpu
