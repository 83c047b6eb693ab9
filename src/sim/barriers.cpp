#include "sim/barriers.h"

#include <fmt/core.h>

#include <algorithm>

#include "sim/faults.h"

namespace tw::sim {
namespace {

constexpr int kNamedBarriers = 16;

/// `open` holds the meeting until its last thread has come.
SharedMeeting attend(const Turn& turn, SharedMeeting& open, int64_t needed, int64_t arriving, bool orders = true) {
  if (!open) {
    open = std::make_shared<Meeting>();
    open->needed = needed;
    if (orders && turn.launch().lowered) open->clock = std::make_shared<Clock>();
  }
  SharedMeeting meeting = open;
  if (meeting->needed != needed) {
    fail(turn, first_lane(turn.active),
         fmt::format("barrier mismatch: this waits for {} threads, but others on the same barrier wait for {}", needed,
                     meeting->needed));
  }
  if (meeting->clock) turn.release(turn.active, *meeting->clock);
  meeting->arrived += arriving;
  meeting->over = meeting->arrived >= needed;
  if (meeting->over) open = nullptr;
  return meeting;
}

}  // namespace

SharedMeeting arrive_at_barrier(const Turn& turn) {
  if (turn.command.kind<Barrier>().id) return arrive_at_numbered_barrier(turn);
  return attend(turn, turn.block().meetings[{&turn.command, 0}], turn.command.threads, std::popcount(turn.active));
}

SharedMeeting arrive_at_numbered_barrier(const Turn& turn) {
  const int lane = first_lane(turn.active);
  const int64_t id = turn.integer(0, lane);
  const int64_t count = turn.command.operands.size() > 1 ? turn.integer(1, lane) : turn.command.threads;
  const int warp_size = turn.launch().warp_size;
  const bool has_whole_warps = count % warp_size == 0 || (count % kLanes == 0 && count == turn.launch().kernel.threads);
  if (id < 0 || id >= kNamedBarriers || count <= 0 || !has_whole_warps) {
    fail(turn, lane,
         fmt::format("bad barrier: number {} for {} threads; numbers run from 0 to {}, and counts are multiples of {}",
                     id, count, kNamedBarriers - 1, warp_size));
  }
  // The hardware counts a last, partial warp as a whole one.
  const int absent = lane == 0 ? std::max(0, turn.warp.thread(kLanes) - turn.launch().kernel.threads) : 0;
  return attend(turn, turn.block().named_meetings[id], count, std::popcount(turn.active) + absent);
}

SharedMeeting arrive_in_cluster(const Turn& turn) {
  const Launch& launch = turn.launch();
  return attend(turn, turn.cluster().cluster_meeting, int64_t{launch.cluster_blocks} * launch.kernel.threads,
                std::popcount(turn.active));
}

SharedMeeting arrive_in_grid(const Turn& turn) {
  // Each cluster has a meeting of its own, which orders its shared memory, and all of them end together.
  Launch& launch = turn.launch();
  SharedMeeting& open = turn.cluster().grid_meeting;
  if (open && open->over) open = nullptr;
  const bool first = !open;
  const int64_t threads = launch.blocks() * turn.command.threads;
  SharedMeeting meeting = attend(turn, open, threads, std::popcount(turn.active));
  if (first) launch.grid_meetings.push_back(meeting);
  launch.grid_arrivals += std::popcount(turn.active);
  if (launch.grid_arrivals == threads) {
    for (const SharedMeeting& part : launch.grid_meetings) part->over = true;
    launch.grid_meetings.clear();
    launch.grid_arrivals = 0;
    launch.history.settle(launch.tick());
  }
  return meeting;
}

SharedMeeting arrive_in_warpgroup(const Turn& turn) {
  return attend(turn, turn.block().meetings[{&turn.command, turn.warp.index / kGroupWarps}],
                int64_t{kGroupWarps} * kLanes, kLanes, false);
}

ThreadBlock& partner(const Turn& turn, int lane, int64_t rank) {
  auto& blocks = turn.cluster().blocks;
  if (rank < 0 || rank >= std::ssize(blocks)) {
    fail(turn, lane, fmt::format("out of range: block {} of a cluster of {}", rank, blocks.size()));
  }
  // It is lowering that makes a cluster's blocks end together.
  if (blocks[rank].finished() && turn.launch().lowered) {
    fail(turn, lane, fmt::format("early exit: {} is signalled after it has exited", describe_block(blocks[rank])));
  }
  return blocks[rank];
}

void oblige(ThreadBlock& block, const Visit& visit) {
  std::erase_if(block.obligations,
                [&](const Visit& earlier) { return earlier.agent == visit.agent && earlier.lanes == visit.lanes; });
  block.obligations.push_back(visit);
}

void exit_threads(const Turn& turn) {
  ThreadBlock& block = turn.block();
  const Launch& launch = turn.launch();
  if (launch.kernel.launch.starts_early && (turn.active & ~turn.warp.awaited) != 0) {
    fail_launch(launch.kernel,
                "early exit: a thread has not awaited the earlier kernels, so the next could overtake them");
  }
  turn.warp.live &= ~turn.active;
  ++turn.cluster().events;
  if (!launch.lowered || (launch.tensor_maps.empty() && launch.cluster_blocks == 1)) return;
  turn.release(turn.active, block.at_exit);
  if (!block.finished()) return;
  for (const Visit& visit : block.obligations) {
    const int lane = first_lane(visit.lanes);
    if (block.at_exit[visit.agent + lane] >= visit.time) continue;
    std::string_view what = "another block may still signal it";
    if (visit.engine == Engine::TensorLoad) what = "a TMA load may still write its shared memory";
    if (visit.engine == Engine::TensorStore) what = "a TMA store may still read its shared memory";
    throw SimulationError(fmt::format("early exit: {} ends while {}{}", describe_block(block), what,
                                      describe_visit(launch, visit, lane)));
  }
}

}  // namespace tw::sim
