#include "sim/team.h"

#include <fmt/core.h>

#include <algorithm>

#include "sim/commands.h"
#include "sim/mbarriers.h"
#include "sim/tiles.h"

namespace tw::sim {
namespace {

constexpr uint32_t kStepsBetweenPolls = 1 << 12;
constexpr uint32_t kLapsBeforeYield = 64;

}  // namespace

Team::Team(ThreadBlock& block, int first_warp, int warps) : block_(block), strands_(1) {
  for (int i = 0; i < warps; ++i) {
    warps_.push_back(&block.warps[first_warp + i]);
    strands_[0].lanes[i] = warp(i).live;
  }
}

Team::Progress Team::run() {
  Progress progress = Progress::None;
  polling_ = false;
  for (Strand& strand : strands_) strand.yielded = false;
  while (Strand* strand = choose()) {
    progress = Progress::Some;
    step(*strand);
    if (++steps_ % kStepsBetweenPolls == 0 && block_.cluster.launch.hooks.poll) block_.cluster.launch.hooks.poll();
    if (strand->lanes == Masks{}) strands_.erase(strands_.begin() + (strand - strands_.data()));
    for (Strand& fork : forks_) strands_.push_back(std::move(fork));
    forks_.clear();
  }
  return polling_ ? Progress::Polling : progress;
}

void Team::leave_meetings() {
  for (Strand& strand : strands_) {
    if (!strand.meeting || !strand.meeting->over) continue;
    for (int i = 0; strand.meeting->clock && i < size(); ++i)
      warp(i).knowledge.adopt(strand.lanes[i], strand.meeting->clock);
    strand.meeting = nullptr;
    ++strand.next;
  }
}

void Team::merge_strands() {
  for (size_t i = 0; i < strands_.size(); ++i) {
    for (size_t j = strands_.size() - 1; j > i; --j) {
      Strand& kept = strands_[i];
      if (kept.next != strands_[j].next || kept.meeting != strands_[j].meeting) continue;
      for (int w = 0; w < size(); ++w) kept.lanes[w] |= strands_[j].lanes[w];
      if (kept.stalled_at != strands_[j].stalled_at) kept.stalled_at = 0;
      strands_.erase(strands_.begin() + static_cast<std::ptrdiff_t>(j));
    }
  }
}

Team::Strand* Team::choose() {
  leave_meetings();
  merge_strands();
  const Launch& launch = block_.cluster.launch;
  // Unlowered threads stay in step behind a loop that has yielded, unless it belongs to a role.
  const auto steps_aside = [&](const Strand& strand) {
    return strand.yielded && (launch.lowered || launch.program.commands[strand.next].role != nullptr);
  };
  Strand* first = nullptr;
  for (Strand& strand : strands_) {
    if (strand.meeting || strand.stalled_at == block_.cluster.events || steps_aside(strand)) continue;
    if (first == nullptr || strand.next < first->next) first = &strand;
  }
  return first != nullptr && first->yielded ? nullptr : first;
}

void Team::split(Strand& strand, const Masks& part, uint32_t next, uint64_t stalled_at, SharedMeeting meeting) {
  for (int i = 0; i < size(); ++i) strand.lanes[i] &= ~part[i];
  forks_.push_back({next, part, std::move(meeting), stalled_at, false});
}

void Team::step(Strand& strand) {
  const Command& command = block_.cluster.launch.program.commands[strand.next];
  turns_.clear();
  for (int i = 0; i < size(); ++i) {
    // A lowered team is one warp of the GPU, so all its parts must have come.
    const bool takes_part = strand.lanes[i] != 0;
    if (command.warp_wide && strand.lanes[i] != warp(i).live && (takes_part || block_.cluster.launch.lowered)) {
      strand.stalled_at = block_.cluster.events;
      return;
    }
    if (takes_part) turns_.push_back({warp(i), command, strand.lanes[i]});
  }
  strand.stalled_at = 0;
  // Every thread reads before any writes.
  for (const Turn& turn : turns_) evaluate_operands(turn);
  switch (command.action) {
    case Action::JumpAndYield:
      strand.yielded = ++laps_ % kLapsBeforeYield == 0;
      polling_ |= strand.yielded;
      [[fallthrough]];
    case Action::Jump:
      strand.next = command.target;
      return;
    case Action::JumpUnless:
      return branch(strand);
    case Action::Deal:
      deal();
      break;
    case Action::Tile:
      run_tile_operation(turns_);
      break;
    default:
      perform_all(strand);
  }
  if (command.action == Action::Exit) strand.lanes = {};
  ++strand.next;
}

void Team::branch(Strand& strand) {
  Masks jumping{};
  for (const Turn& turn : turns_) jumping[turn.warp.index - warp(0).index] = turn.active & ~lanes_that_pass(turn);
  const uint32_t target = turns_[0].command.target;
  if (jumping == strand.lanes) {
    strand.next = target;
    return;
  }
  if (jumping != Masks{}) split(strand, jumping, target, 0);
  ++strand.next;
}

void Team::perform_all(Strand& strand) {
  for (const Turn& turn : turns_) {
    Outcome outcome = perform(turn);
    if (outcome.stalled == 0 && !outcome.meeting) continue;
    Masks waiting{};
    waiting[turn.warp.index - warp(0).index] = outcome.meeting ? turn.active : outcome.stalled;
    split(strand, waiting, strand.next, outcome.stalled != 0 ? block_.cluster.events : 0, std::move(outcome.meeting));
  }
}

void Team::deal() const {
  uint64_t threads = 0;
  for (const Turn& turn : turns_) {
    Lanes& rank = turn.warp.writable(turn.command.results[0]);
    for_each_lane(turn.active, [&](int lane) { rank.set(lane, {threads++, 0}); });
  }
  for (const Turn& turn : turns_) {
    Lanes& count = turn.warp.writable(turn.command.results[1]);
    for_each_lane(turn.active, [&](int lane) { count.set(lane, {threads, 0}); });
  }
}

bool Team::waits_for_grid() const {
  return std::any_of(strands_.begin(), strands_.end(), [&](const Strand& strand) {
    return block_.cluster.launch.program.commands[strand.next].action == Action::GridBarrier;
  });
}

std::vector<Team::Wait> Team::waits() const {
  const Launch& launch = block_.cluster.launch;
  std::vector<Wait> result;
  for (const Strand& strand : strands_) {
    const Command& command = launch.program.commands[strand.next];
    for (int i = 0; i < size(); ++i) {
      if (strand.lanes[i] == 0) continue;
      Wait wait{&block_, &command, "for the other lanes of their warp", {}};
      if (strand.meeting) {
        const int64_t arrived = command.action == Action::GridBarrier ? launch.grid_arrivals : strand.meeting->arrived;
        wait.reason =
            fmt::format("at a {} that {} of its {} threads have reached",
                        command.action == Action::Wgmma ? "wgmma" : "barrier", arrived, strand.meeting->needed);
      } else if (!command.warp_wide) {
        const Turn turn{warp(i), command, strand.lanes[i]};
        evaluate_operands(turn);
        wait.reason = describe_mbarrier_wait(turn);
      }
      for_each_lane(strand.lanes[i], [&](int lane) { wait.threads.push_back(warp(i).thread(lane)); });
      result.push_back(std::move(wait));
    }
  }
  return result;
}

}  // namespace tw::sim
