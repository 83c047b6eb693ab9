#pragma once

#include "analysis/teams.h"
#include "targets/gpu/plan.h"

// Roles and mbarriers that the user wrote. The planner's own are in pipeline.h.

namespace tw::gpu {

/// Whether the program has a schedule of its own, which is then compiled as written.
bool is_hand_scheduled(const Block& body);

/// The threads that run a tile operation of which `facts` hold: its role's, or else the block's.
ThreadRange team_at(const Lowering& lowering, const Facts& facts);
inline int threads_at(const Lowering& lowering, const Facts& facts) { return team_at(lowering, facts).count; }

/// What threads access themselves, without TMA and wgmma.
Effects thread_effects(const Block& block);
/// The shared buffers that the block's wgmma instructions read.
BufferSet wgmma_operands(const Block& block);

/// Adds a proxy fence wherever a role takes over, for wgmma, a tile that other threads may have written.
void fence_handovers(Kernel& kernel);

}  // namespace tw::gpu
