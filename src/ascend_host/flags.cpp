#include <algorithm>
#include <span>

#include "ascend_host/machine.h"

namespace ascend_host {
namespace {

constexpr int kLastUserCrossId = 10;
constexpr int kMostUnconsumedSets = 15;
/// SyncAll's own mode, for every core of both kinds, and the id that it takes.
constexpr int kEveryCore = 3;
constexpr int kSyncAllId = 14;

void join(std::span<uint32_t> into, std::span<const uint32_t> from) {
  for (size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], from[i]);
}

/// What is complete once the pipe's earlier work is.
Clock after_work_of(Core& core, pipe_t pipe) {
  Clock clock = core.clock_of(pipe);
  clock[pipe] = core.issued[pipe];
  return clock;
}

std::array<int, 3> checked_event(const Site& site, const Core& core, pipe_t from, pipe_t to, int64_t id) {
  const auto takes_part = [&](pipe_t pipe) { return core.has(pipe) && !(core.identity.is_cube && pipe == PIPE_S); };
  require(site, takes_part(from) && takes_part(to), "this core has no event {}_{}", name_of(from), name_of(to));
  require_within(site, "the event id", id, 0, kEventIds - 1);
  return {from, to, static_cast<int>(id)};
}

/// A flag arrives at each receiver once every sender has set it.
struct Meeting {
  std::vector<Core*> senders;
  std::vector<Core*> receivers;
};

Meeting meeting_of(const Core& core, int mode) {
  Meeting meeting;
  for (const auto& other : core.launch.cores) {
    if ((mode == 1 || mode == 2) && other->identity.block != core.identity.block) continue;
    const bool is_alike = mode == kEveryCore || other->identity.is_cube == core.identity.is_cube;
    if (is_alike) meeting.senders.push_back(other.get());
    if (is_alike != (mode == 2)) meeting.receivers.push_back(other.get());
  }
  return meeting;
}

/// However far the sender runs ahead, the receiver's counter must have room, and must not mix up its sets.
void check_counter(const CrossFlag& flag, const Core& receiver, int id) {
  const CrossCounter& counter = receiver.cross[id];
  const auto can_hold = [&](int64_t sets) {
    const int64_t oldest = counter.deliveries - sets;
    return oldest >= 0 && (oldest >= std::ssize(counter.waits) ||
                           counter.waits[oldest] > flag.clocks[receiver.index * PIPE_ALL + PIPE_S]);
  };
  if (can_hold(kMostUnconsumedSets)) {
    fail(flag.site, fmt::format("cross-core flag {} of {} can hold more than {} sets that it has not waited for", id,
                                receiver.launch.name_of_core(receiver.index), kMostUnconsumedSets));
  }
  require(flag.site, !flag.can_overtake || !can_hold(1),
          "two pipes set cross-core flag {}, and their sets can take effect out of order", id);
}

void send(const Site& site, Core& core, int mode, pipe_t pipe, int id) {
  const Meeting meeting = meeting_of(core, mode);
  require(site, !meeting.receivers.empty() && !(mode == 1 && core.identity.is_cube),
          "mode {} reaches no core from this one", mode);
  Clock own = after_work_of(core, pipe);
  own[PIPE_S] = core.issued[PIPE_S];
  CrossCounter& counter = core.cross[id];
  CrossFlag flag{site, core.known_elsewhere, core.timeline.set_flag(pipe),
                 own[counter.latest_pipe] < counter.latest_stamp};
  counter.latest_pipe = pipe;
  counter.latest_stamp = own[pipe];
  join(std::span(flag.clocks).subspan(core.index * PIPE_ALL, PIPE_ALL), own);
  counter.sent[mode].push_back(flag);

  if (std::ranges::any_of(meeting.senders, [&](Core* sender) { return sender->cross[id].sent[mode].empty(); })) return;
  for (Core* sender : meeting.senders) {
    std::vector<CrossFlag>& sent = sender->cross[id].sent[mode];
    for (const Core* receiver : meeting.receivers) check_counter(sent.front(), *receiver, id);
    join(flag.clocks, sent.front().clocks);
    flag.time = std::max(flag.time, sent.front().time);
    sent.erase(sent.begin());
  }
  for (Core* receiver : meeting.receivers) {
    receiver->cross[id].arrived.push_back(flag);
    ++receiver->cross[id].deliveries;
  }
}

void receive(const Site& site, Core& core, int id) {
  CrossCounter& counter = core.cross[id];
  if (counter.arrived.empty()) {
    core.waiting = {site, id};
    yield(core);
    core.waiting.reset();
  }
  const CrossFlag& flag = counter.arrived.front();
  join(core.known_elsewhere, flag.clocks);
  join(core.known[PIPE_S], std::span(flag.clocks).subspan(core.index * PIPE_ALL, PIPE_ALL));
  core.timeline.stall(PIPE_S, flag.time);
  counter.arrived.erase(counter.arrived.begin());
  counter.waits.push_back(++core.issued[PIPE_S]);
}

Core& core_of_mixed_kernel(const Site& site) {
  Core& core = this_core();
  require(site, core.launch.is_mixed, "cores can wait for each other only in a kernel of a KERNEL_TYPE_MIX type");
  return core;
}

}  // namespace

bool Core::has(pipe_t pipe) const {
  if (pipe == PIPE_V) return !identity.is_cube;
  return identity.is_cube || (pipe != PIPE_M && pipe != PIPE_MTE1 && pipe != PIPE_FIX);
}

Clock& Core::clock_of(pipe_t pipe) {
  join(known[pipe], known[PIPE_S]);
  return known[pipe];
}

void set_flag(const Site& site, pipe_t from, pipe_t to, int64_t id) {
  Core& core = this_core();
  const auto [flag, is_new] = core.raised.try_emplace(
      checked_event(site, core, from, to, id), Flag{site, after_work_of(core, from), core.timeline.set_flag(from)});
  if (is_new) return;
  fail(site, fmt::format("flag {}_{} {} is set twice: nothing has waited for {}", name_of(from), name_of(to), id,
                         describe(flag->second.site)));
}

void wait_flag(const Site& site, pipe_t from, pipe_t to, int64_t id) {
  Core& core = this_core();
  const auto flag = core.raised.extract(checked_event(site, core, from, to, id));
  require(site, !flag.empty(), "deadlock: pipe {} waits for flag {}_{} {}, which nothing has set", name_of(to),
          name_of(from), name_of(to), id);
  join(core.known[to], flag.mapped().clock);
  core.timeline.stall(to, flag.mapped().time);
}

void barrier(const Site& site, pipe_t pipe) {
  Core& core = this_core();
  require(site, core.has(pipe), "this core has no pipe {}", name_of(pipe));
  core.timeline.barrier(pipe);
  if (pipe == PIPE_ALL) {
    core.known[PIPE_S] = core.issued;
  } else {
    core.known[pipe][pipe] = core.issued[pipe];
  }
}

void set_cross_flag(const Site& site, int mode, pipe_t pipe, int64_t id) {
  Core& core = core_of_mixed_kernel(site);
  require(site, core.has(pipe), "this core has no pipe {}", name_of(pipe));
  require_within(site, "the flag id", id, 0, kLastUserCrossId);
  send(site, core, mode, pipe, static_cast<int>(id));
}

void wait_cross_flag(const Site& site, int64_t id) {
  require_within(site, "the flag id", id, 0, kLastUserCrossId);
  receive(site, core_of_mixed_kernel(site), static_cast<int>(id));
}

void sync_all(const Site& site, bool vector_cores_only) {
  Core& core = core_of_mixed_kernel(site);
  barrier(site, PIPE_ALL);
  if (vector_cores_only && core.identity.is_cube) return;
  send(site, core, vector_cores_only ? 0 : kEveryCore, PIPE_MTE3, kSyncAllId);
  receive(site, core, kSyncAllId);
}

void check_flags_at_exit(const Core& core) {
  for (const auto& [event, flag] : core.raised) {
    fail(flag.site, fmt::format("flag {}_{} {} is left set at exit", name_of(static_cast<pipe_t>(event[0])),
                                name_of(static_cast<pipe_t>(event[1])), event[2]));
  }
}

void check_cross_flags_at_exit(const Core& core) {
  for (int id = 0; id < kCrossIds; ++id) {
    const auto require_none = [&](const std::vector<CrossFlag>& flags, const char* what) {
      if (flags.empty()) return;
      throw Fault{fmt::format("{}: cross-core flag {} is left set at exit: {} {}", describe(flags.front().site), id,
                              core.launch.name_of_core(core.index), what)};
    };
    require_none(core.cross[id].arrived, "never waits for it");
    for (const auto& sent : core.cross[id].sent) require_none(sent, "sets it more often than its partners");
  }
}

}  // namespace ascend_host
