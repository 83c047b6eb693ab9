#pragma once

#include "sim/state.h"

namespace tw::sim {

/// These add the turn's lanes to a meeting, which they may leave once it is over.
SharedMeeting arrive_at_barrier(const Turn& turn);
SharedMeeting arrive_at_numbered_barrier(const Turn& turn);
SharedMeeting arrive_in_cluster(const Turn& turn);
SharedMeeting arrive_in_grid(const Turn& turn);
/// The warps of a warpgroup meet at the same command. It orders no memory.
SharedMeeting arrive_in_warpgroup(const Turn& turn);

/// The lanes leave the kernel. When the last of a block does, nothing may still be using its shared memory.
void exit_threads(const Turn& turn);
/// Notes that `visit` must be over before `block` exits.
void oblige(ThreadBlock& block, const Visit& visit);
/// The block of the cluster that an instruction names.
ThreadBlock& partner(const Turn& turn, int lane, int64_t rank);

}  // namespace tw::sim
