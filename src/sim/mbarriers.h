#pragma once

#include <string>

#include "sim/state.h"

// The first place of each of these instructions is its mbarrier.

namespace tw::sim {

void initialize_mbarrier(const Turn& turn);
/// Any kind of arrival, `CpAsyncArrive` included.
void arrive_at_mbarrier(const Turn& turn);
/// Returns the lanes that may go on.
LaneMask try_wait_on_mbarrier(const Turn& turn);
/// Makes the block's initialised mbarriers usable by TMA.
void publish_mbarriers(ThreadBlock& block);

/// The mbarrier at the lane's `place` in `owner`. Fails unless its initialisation comes before this use.
Mbarrier& mbarrier_at(const Turn& turn, int lane, const Access& place, ThreadBlock& owner);
void complete_bytes(const Turn& turn, Mbarrier& mbarrier, int64_t count);
/// What a stalled `MbarrierWait` is waiting for.
std::string describe_mbarrier_wait(const Turn& turn);

}  // namespace tw::sim
