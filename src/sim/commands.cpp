#include "sim/commands.h"

#include <fmt/core.h>

#include <cstdio>

#include "sim/access.h"
#include "sim/barriers.h"
#include "sim/copies.h"
#include "sim/faults.h"
#include "sim/matrix.h"
#include "sim/mbarriers.h"
#include "support/error.h"

namespace tw::sim {
namespace {

void assign(const Turn& turn) {
  for (size_t i = 0; i < turn.command.results.size(); ++i) {
    const Lanes& value = turn.warp[turn.command.operands[i]];
    Lanes& variable = turn.warp.writable(turn.command.results[i]);
    if (turn.active == turn.warp.live) {
      variable = value;
    } else {
      for_each_lane(turn.active, [&](int lane) { variable.set(lane, value.get(lane)); });
    }
  }
}

std::string spell(const Format& format, Element value) {
  if (value.undefined != 0) return "undefined";
  if (!format.whole) return fmt::format("{:g}", to_double(format, value.bits));
  return format.sign != 0 ? std::to_string(static_cast<int64_t>(value.bits)) : std::to_string(value.bits);
}

void print(const Turn& turn) {
  const auto& stmt = turn.command.kind<Print>();
  for_each_lane(turn.active, [&](int lane) {
    std::string line = stmt.pieces[0];
    for (size_t i = 0; i < stmt.values.size(); ++i) {
      line += spell(Format(stmt.values[i]->dtype), turn.warp[turn.command.operands[i]].get(lane)) + stmt.pieces[i + 1];
    }
    if (turn.launch().hooks.print) return turn.launch().hooks.print(line);
    fmt::print("{}\n", line);
    static_cast<void>(std::fflush(stdout));
  });
}

/// What a thread offers to a shuffle. All that have not left are at this command, with their operands evaluated.
Element offered_by(const Turn& turn, int thread) {
  if (thread >= turn.launch().kernel.threads) return {0, kUnknownOrigin};
  const Warp& owner = turn.block().warps[thread / kLanes];
  const int lane = thread % kLanes;
  return (owner.live & lane_bit(lane)) != 0 ? owner[turn.command.operands[0]].get(lane) : Element{0, kUnknownOrigin};
}

void shuffle(const Turn& turn, bool exclusive_or) {
  const int width = turn.launch().warp_size;
  const Lanes& selectors = turn.warp[turn.command.operands[1]];
  Lanes& result = turn.warp.writable(turn.command.results[0]);
  for_each_lane(turn.active, [&](int lane) {
    const Element selector = selectors.get(lane);
    const int thread = turn.warp.thread(lane);
    const int start = exclusive_or ? thread : thread - thread % width;
    Element value = offered_by(turn, start ^ static_cast<int>(selector.bits % width));
    if (selector.undefined != 0) value.undefined = selector.undefined;
    result.set(lane, value);
  });
}

void commit(const Turn& turn, std::array<Batches, kLanes>& batches) {
  const Time now = turn.launch().tick();
  for_each_lane(turn.active, [&](int lane) { batches[lane].commit(now); });
}

void wait(const Turn& turn, std::array<Batches, kLanes>& batches, Channel channel) {
  for_each_lane(turn.active, [&](int lane) {
    turn.warp.knowledge.complete(lane, channel, batches[lane].retire(turn.integer(0, lane)));
  });
}

Outcome run_instruction(const Turn& turn) {
  Warp& warp = turn.warp;
  switch (const Opcode opcode = turn.command.kind<Instruction>().opcode) {
    case Opcode::MbarrierInit:
      initialize_mbarrier(turn);
      break;
    case Opcode::MbarrierArrive:
    case Opcode::MbarrierArriveRemote:
    case Opcode::MbarrierArriveExpect:
    case Opcode::MbarrierExpect:
    case Opcode::CpAsyncArrive:
      arrive_at_mbarrier(turn);
      break;
    case Opcode::MbarrierWait:
      return {turn.active & ~try_wait_on_mbarrier(turn), nullptr};
    case Opcode::FenceProxyAsync:
      warp.knowledge.fence_proxy(turn.active, turn.launch().tick());
      [[fallthrough]];
    case Opcode::FenceMbarrierInit:
      publish_mbarriers(turn.block());
      break;
    case Opcode::ClusterSync:
      return {0, arrive_in_cluster(turn)};
    case Opcode::BarrierArrive:
      arrive_at_numbered_barrier(turn);
      break;
    case Opcode::AwaitEarlierKernels:
      warp.awaited |= turn.active;
      break;
    case Opcode::CpAsync:
      copy_async(turn);
      break;
    case Opcode::CpAsyncCommit:
      commit(turn, warp.copies);
      break;
    case Opcode::CpAsyncWait:
      wait(turn, warp.copies, Channel::Copy);
      break;
    case Opcode::BulkCommit:
      commit(turn, warp.bulk_reads);
      commit(turn, warp.bulk_writes);
      break;
    case Opcode::BulkWaitRead:
      wait(turn, warp.bulk_reads, Channel::BulkRead);
      break;
    case Opcode::BulkWait:
      wait(turn, warp.bulk_reads, Channel::BulkRead);
      wait(turn, warp.bulk_writes, Channel::BulkWrite);
      break;
    case Opcode::LoadMatrix:
    case Opcode::StoreMatrix:
      move_matrices(turn);
      break;
    case Opcode::Mma:
      multiply_in_warp(turn);
      break;
    case Opcode::MmaSparse:
      multiply_sparse_in_warp(turn);
      break;
    case Opcode::WgmmaFence:
      ++warp.wgmma.fences;
      break;
    case Opcode::WgmmaCommit:
      warp.wgmma.batches.commit(turn.launch().tick());
      break;
    case Opcode::WgmmaWait:
      wait_for_wgmma(turn);
      break;
    case Opcode::ShuffleXor:
    case Opcode::Shuffle:
      shuffle(turn, opcode == Opcode::ShuffleXor);
      break;
    case Opcode::SyncWarp:

    case Opcode::PrefetchTensorMap:
    case Opcode::PinRegisters:
      break;
  }
  return {};
}

void converge(const Turn& turn) {
  const auto* instruction = as<Instruction>(turn.command.stmt);
  const bool takes_any_lanes =
      instruction != nullptr && (instruction->opcode == Opcode::SyncWarp || instruction->result);
  if (!takes_any_lanes && turn.active != kAllLanes) {
    fail(
        turn, first_lane(turn.active),
        fmt::format("divergent instruction: it needs a whole warp, but {} lanes reach it", std::popcount(turn.active)));
  }
  turn.converge();
}

}  // namespace

void evaluate_operands(const Turn& turn) {
  Warp& warp = turn.warp;
  for (const Step& step : turn.command.steps) {
    if (step.operation.op == Op::Load) {
      load(turn, turn.command.reads[step.read], step.result);
    } else if (step.operation.op == Op::Place) {
      take_address(turn, turn.command.reads[step.read], step.result);
    } else {
      compute(step.operation, {&warp[step.operands[0]], &warp[step.operands[1]], &warp[step.operands[2]]}, turn.active,
              warp.writable(step.result));
    }
  }
}

LaneMask lanes_that_pass(const Turn& turn) {
  const Lanes& condition = turn.warp[turn.command.operands[0]];
  if (const LaneMask undefined = condition.undefined & turn.active; undefined != 0) {
    fail_undefined(turn, first_lane(undefined), condition.origin, "a branch");
  }
  return condition.nonzero() & turn.active;
}

Outcome perform(const Turn& turn) {
  if (turn.command.warp_wide) converge(turn);
  switch (turn.command.action) {
    case Action::Assign:
      assign(turn);
      break;
    case Action::Allocate:
      allocate(turn);
      break;
    case Action::Store:
      store(turn);
      break;
    case Action::Atomic:
      update_atomically(turn);
      break;
    case Action::Assert:
      if (const LaneMask failing = turn.active & ~lanes_that_pass(turn); failing != 0) {
        fail(turn, first_lane(failing), fmt::format("assertion failed: {}", turn.command.kind<Assert>().message));
      }
      break;
    case Action::Print:
      print(turn);
      break;
    case Action::Barrier:
      return {0, arrive_at_barrier(turn)};
    case Action::GridBarrier:
      return {0, arrive_in_grid(turn)};
    case Action::Instruction:
      return run_instruction(turn);
    case Action::TensorCopy:
      copy_tensor(turn);
      break;
    case Action::Wgmma: {
      const SharedMeeting meeting = arrive_in_warpgroup(turn);
      if (meeting->over) multiply_in_warpgroup(turn);
      return {0, meeting};
    }
    case Action::Exit:
      exit_threads(turn);
      break;
    default:
      internal_error("the scheduler runs this command");
  }
  return {};
}

}  // namespace tw::sim
