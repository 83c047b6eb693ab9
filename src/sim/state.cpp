#include "sim/state.h"

#include <algorithm>
#include <limits>

#include "sim/faults.h"
#include "support/arithmetic.h"

namespace tw::sim {

Warp::Warp(ThreadBlock& owner, int number)
    : block(owner),
      index(number),
      index_in_cluster(owner.rank * owner.cluster.launch.block_warps + number),
      live(kAllLanes >> std::max(0, thread(kLanes) - owner.cluster.launch.kernel.threads)),
      knowledge(owner.cluster.first_agent, owner.cluster.launch.cluster_lanes(), index_in_cluster * kLanes),
      variables_(owner.cluster.launch.program.variables),
      temporaries_(owner.cluster.launch.program.temporaries),
      banks_{&owner.cluster.launch.program.constants, &variables_, &temporaries_},
      thread_bytes_(owner.cluster.launch.program.thread_bytes),
      registers_(thread_bytes_ * kLanes) {
  const Launch& launch = owner.cluster.launch;
  for (int lane = 0; lane < kLanes; ++lane) writable(kThreadIndex).bits[lane] = thread(lane);
  const auto position = launch.position(owner.cluster.index * launch.cluster_blocks + owner.rank);
  for (size_t axis = 0; axis < position.size(); ++axis) writable(block_index_slot(axis)).bits.fill(position[axis]);
  if (launch.program.has_wgmma) wgmma.accessed_after.resize(thread_bytes_ / 4);
}

ThreadBlock::ThreadBlock(Cluster& owner, int rank_in_cluster)
    : cluster(owner), rank(rank_in_cluster), on_chip(owner.launch.program.block_bytes) {
  for (const Storage& storage : owner.launch.program.storages) {
    if (storage.buffer->scope == Scope::Shared) (on_chip.memory() + storage.offset).mark(storage.bytes, storage.origin);
  }
  for (int warp = 0; warp < owner.launch.block_warps; ++warp) warps.emplace_back(*this, warp);
}

bool ThreadBlock::finished() const {
  return std::all_of(warps.begin(), warps.end(), [](const Warp& warp) { return warp.live == 0; });
}

Cluster::Cluster(Launch& owner, int64_t number)
    : launch(owner), index(number), first_agent(number * owner.cluster_agents()) {
  for (int rank = 0; rank < owner.cluster_blocks; ++rank) blocks.emplace_back(*this, rank);
}

Launch::Launch(const Kernel& launched, Level level, const Bindings& bindings, const std::array<int64_t, 3>& extents,
               const Hooks& callbacks, int lanes_of_warp)
    : kernel(launched),
      hooks(callbacks),
      lowered(level == Level::Thread),
      warp_size(lanes_of_warp),
      program(compile(launched, level, bindings)),
      grid(extents),
      cluster_blocks(launched.launch.cluster),
      block_warps(static_cast<int>(ceil_div(launched.threads, kLanes))) {}

Time Launch::tick() {
  if (now == std::numeric_limits<Time>::max()) {
    fail_launch(kernel, "the launch synchronises more often than the simulator can count; use a smaller problem");
  }
  return now++;
}

int64_t Turn::integer(size_t operand, int lane) const {
  const Element value = warp[command.operands[operand]].get(lane);
  if (value.undefined != 0) fail_undefined(*this, lane, value.undefined, "an instruction's operand");
  return static_cast<int64_t>(value.bits);
}

Visit Turn::visit(int lane, Engine engine, Effect effect) const {
  return {.agent = warp.knowledge.agent(channel_of(engine, effect)),
          .lanes = lane_bit(lane),
          .time = launch().now,
          .command = static_cast<uint32_t>(&command - launch().program.commands.data()),
          .warp = static_cast<uint16_t>(warp.index_in_cluster),
          .engine = engine,
          .effect = effect};
}

void Turn::converge() const {
  // Only NVIDIA's instructions order memory.
  if (launch().lowered && launch().warp_size == kLanes) warp.knowledge.converge(launch().tick());
}

}  // namespace tw::sim
