#include "sim/mbarriers.h"

#include <fmt/core.h>

#include <utility>

#include "sim/access.h"
#include "sim/barriers.h"
#include "sim/faults.h"

namespace tw::sim {
namespace {

constexpr int kMbarrierBytes = 8;
/// Of arrivals, and of bytes in either direction.
constexpr int64_t kMaxCount = (1 << 20) - 1;
/// Stands in shared memory for the opaque state, so that a buffer placed over a live mbarrier is noticed.
constexpr uint64_t kSignature = 0x7265'6972'7261'626D;

int64_t index_in_buffer(const Turn& turn, const Access& place, int64_t address) {
  return (address - turn.storage(place).offset) / kMbarrierBytes;
}

/// A wait sees only the parity of the phase. One that the next phase could overtake might therefore never pass.
void check_not_overtaken(const Turn& turn, const Mbarrier& mbarrier, const Visit& wait) {
  const Launch& launch = turn.launch();
  // Unlowered threads are in step, and their order is not tracked.
  if (!launch.lowered) return;
  const Warp& warp = turn.cluster().blocks[wait.warp / launch.block_warps].warps[wait.warp % launch.block_warps];
  if (mbarrier.gathered[warp.warpgroup_agent()] >= wait.time) return;
  for_each_lane(wait.lanes, [&](int lane) {
    if (mbarrier.gathered[wait.agent + lane] >= wait.time) return;
    const Command& command = launch.program.commands[wait.command];
    fail(turn, first_lane(turn.active),
         fmt::format("deadlock: this may end a phase of '{}' before a slow thread has seen the last one end",
                     command.places[0].buffer->name),
         describe_site(
             launch, fmt::format("thread {} of {} would wait for ever", warp.thread(lane), describe_block(warp.block)),
             command));
  });
}

void end_phase_if_complete(const Turn& turn, Mbarrier& mbarrier) {
  if (mbarrier.pending != 0 || mbarrier.bytes != 0) return;
  for (const Visit& wait : std::exchange(mbarrier.waits, {})) check_not_overtaken(turn, mbarrier, wait);
  mbarrier.gathered.raise(mbarrier.agent, turn.launch().tick());
  mbarrier.completed = mbarrier.gathered;
  mbarrier.pending = mbarrier.count;
  ++mbarrier.phase;
  ++turn.cluster().events;
}

void arrive(const Turn& turn, int lane, Mbarrier& mbarrier, LaneMask& unreleased) {
  if (mbarrier.pending == 0) {
    fail(turn, lane,
         fmt::format("mbarrier overflow: '{}' has had its {} arrivals, and still waits for {} bytes",
                     turn.command.places[0].buffer->name, mbarrier.count, mbarrier.bytes));
  }
  unreleased |= lane_bit(lane);
  if (--mbarrier.pending != 0) return;
  turn.release(std::exchange(unreleased, 0), mbarrier.gathered);
  end_phase_if_complete(turn, mbarrier);
}

}  // namespace

void initialize_mbarrier(const Turn& turn) {
  const Access& place = turn.command.places[0];
  Cluster& cluster = turn.cluster();
  for_each_lane(enabled_lanes(turn, place), [&](int lane) {
    const int64_t count = turn.integer(0, lane);
    if (count < 1 || count > kMaxCount) {
      fail(turn, lane, fmt::format("bad mbarrier: its count is {}, but must be from 1 to {}", count, kMaxCount));
    }
    const ByteRun run = bytes_at(turn, place, lane, kMbarrierBytes, kMbarrierBytes);
    run.memory.write(Format(DType::U64), 0, {kSignature, 0});
    watch(turn, turn.block(), turn.storage(place), place.buffer, run.memory.data, kMbarrierBytes,
          turn.visit(lane, Engine::Thread, Effect::Write));
    Mbarrier& mbarrier = turn.block().mbarriers[run.address];
    Agent agent = mbarrier.agent;
    if (mbarrier.count == 0) {
      if (cluster.mbarriers == kMaxMbarriers) {
        fail(turn, lane, fmt::format("the simulator follows at most {} mbarriers in a cluster", kMaxMbarriers));
      }
      agent = cluster.first_agent + turn.launch().cluster_agents() - kMaxMbarriers + cluster.mbarriers++;
    }
    mbarrier = {};
    mbarrier.agent = agent;
    mbarrier.count = mbarrier.pending = count;
  });
}

void publish_mbarriers(ThreadBlock& block) {
  for (auto& [address, mbarrier] : block.mbarriers) mbarrier.published = true;
}

Mbarrier& mbarrier_at(const Turn& turn, int lane, const Access& place, ThreadBlock& owner) {
  const int64_t address = bytes_at(turn, place, lane, kMbarrierBytes, kMbarrierBytes).address;
  const Memory memory = owner.on_chip.memory() + address;
  const auto found = owner.mbarriers.find(address);
  if (found == owner.mbarriers.end() || memory.read(Format(DType::U64), 0).bits != kSignature) {
    fail(turn, lane,
         fmt::format("bad mbarrier: element {} of '{}' in {} {}", index_in_buffer(turn, place, address),
                     place.buffer->name, describe_block(owner),
                     found == owner.mbarriers.end() ? "is used before it is initialised" : "has been overwritten"));
  }
  const Visit visit = turn.visit(lane, Engine::Thread, Effect::Read);
  const History::Nibbles span{2 * std::bit_cast<uintptr_t>(memory.data), 2 * kMbarrierBytes};
  if (const auto conflict = owner.history.check(span, visit, turn.warp.knowledge, false)) {
    fail_conflict(turn, place.buffer, index_in_buffer(turn, place, address), visit, *conflict);
  }
  return found->second;
}

void complete_bytes(const Turn& turn, Mbarrier& mbarrier, int64_t count) {
  mbarrier.bytes -= count;
  end_phase_if_complete(turn, mbarrier);
}

void arrive_at_mbarrier(const Turn& turn) {
  const Access& place = turn.command.places[0];
  const Opcode opcode = turn.command.kind<Instruction>().opcode;
  // Lanes that arrive at the same mbarrier release together, which saves joining a clock for each.
  Mbarrier* recent = nullptr;
  LaneMask unreleased = 0;
  const auto flush = [&] {
    if (unreleased != 0) turn.release(std::exchange(unreleased, 0), recent->gathered);
  };
  for_each_lane(enabled_lanes(turn, place), [&](int lane) {
    ThreadBlock& owner =
        opcode == Opcode::MbarrierArriveRemote ? partner(turn, lane, turn.integer(0, lane)) : turn.block();
    Mbarrier& mbarrier = mbarrier_at(turn, lane, place, owner);
    if (opcode == Opcode::CpAsyncArrive) {
      return mbarrier.gathered.raise(turn.warp.knowledge.agent(Channel::Copy) + lane, turn.launch().tick());
    }
    if (&mbarrier != recent) flush();
    recent = &mbarrier;
    if (&owner != &turn.block()) oblige(owner, turn.visit(lane, Engine::Thread, Effect::Atomic));
    if (opcode == Opcode::MbarrierArriveExpect || opcode == Opcode::MbarrierExpect) {
      const int64_t count = turn.integer(0, lane);
      mbarrier.bytes += count;
      if (count < 0 || mbarrier.bytes > kMaxCount) {
        fail(turn, lane,
             fmt::format("bad mbarrier: it cannot expect {} more bytes; the limit is {}", count, kMaxCount));
      }
    }
    if (opcode != Opcode::MbarrierExpect) arrive(turn, lane, mbarrier, unreleased);
  });
  flush();
}

LaneMask try_wait_on_mbarrier(const Turn& turn) {
  const Access& place = turn.command.places[0];
  const LaneMask enabled = enabled_lanes(turn, place);
  std::map<Mbarrier*, LaneMask> passing;
  for_each_lane(enabled, [&](int lane) {
    Mbarrier& mbarrier = mbarrier_at(turn, lane, place, turn.block());
    const int64_t parity = turn.integer(0, lane);
    if (parity != 0 && parity != 1) fail(turn, lane, fmt::format("bad mbarrier: a parity of {} is not 0 or 1", parity));
    if (mbarrier.phase % 2 != parity) passing[&mbarrier] |= lane_bit(lane);
  });
  LaneMask passed = turn.active & ~enabled;
  for (const auto& [mbarrier, lanes] : passing) {
    turn.warp.knowledge.acquire(lanes, mbarrier->completed);
    Visit wait = turn.visit(0, Engine::Thread, Effect::Read);
    wait.lanes = lanes;
    mbarrier->waits.push_back(wait);
    passed |= lanes;
  }
  return passed;
}

std::string describe_mbarrier_wait(const Turn& turn) {
  const Access& place = turn.command.places[0];
  const int64_t address = bytes_at(turn, place, first_lane(turn.active), kMbarrierBytes, kMbarrierBytes).address;
  const Mbarrier& mbarrier = turn.block().mbarriers.at(address);
  return fmt::format("for phase {} (parity {}) of mbarrier {}[{}], which lacks {} of {} arrivals and {} bytes",
                     mbarrier.phase, mbarrier.phase % 2, place.buffer->name, index_in_buffer(turn, place, address),
                     mbarrier.pending, mbarrier.count, mbarrier.bytes);
}

}  // namespace tw::sim
