#include "sim/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "sim/faults.h"
#include "sim/team.h"

namespace tw::sim {
namespace {

/// About as many as a large GPU holds. A block that polls for one beyond these waits for ever, as it would there.
constexpr size_t kMaxPollingClusters = 512;

struct Resident {
  Resident(Launch& launch, int64_t index) : cluster(launch, index) {
    const int warps = launch.lowered ? launch.warp_size / kLanes : launch.block_warps;
    for (ThreadBlock& block : cluster.blocks) {
      for (int first = 0; first < launch.block_warps; first += warps) {
        teams.emplace_back(block, first, std::min(warps, launch.block_warps - first));
      }
    }
  }

  [[nodiscard]] bool finished() const {
    return std::all_of(teams.begin(), teams.end(), [](const Team& team) { return team.finished(); });
  }
  [[nodiscard]] bool waits_for_grid() const {
    return std::any_of(teams.begin(), teams.end(), [](const Team& team) { return team.waits_for_grid(); });
  }

  Cluster cluster;
  std::deque<Team> teams;
};

/// Such as "threads 0-31, 64".
std::string describe_threads(std::vector<int> threads) {
  std::sort(threads.begin(), threads.end());
  std::string text = threads.size() == 1 ? "thread " : "threads ";
  for (size_t first = 0, last = 0; first < threads.size(); first = ++last) {
    while (last + 1 < threads.size() && threads[last + 1] == threads[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", threads[first]);
    if (last > first) text += fmt::format("-{}", threads[last]);
  }
  return text;
}

[[noreturn]] void fail_deadlock(const Resident& resident) {
  std::vector<Team::Wait> groups;
  for (const Team& team : resident.teams) {
    for (const Team::Wait& wait : team.waits()) {
      const auto same = std::find_if(groups.begin(), groups.end(), [&](const Team::Wait& group) {
        return group.block == wait.block && group.command == wait.command && group.reason == wait.reason;
      });
      if (same == groups.end()) {
        groups.push_back(wait);
      } else {
        same->threads.insert(same->threads.end(), wait.threads.begin(), wait.threads.end());
      }
    }
  }
  std::string text = "deadlock: every thread that has not left the kernel is waiting";
  for (const Team::Wait& group : groups) {
    const Role* role = group.command->role;
    const std::string who =
        fmt::format("{}{} of {} {} {}", role != nullptr ? role->name + ": " : "", describe_threads(group.threads),
                    describe_block(*group.block), group.threads.size() == 1 ? "waits" : "wait", group.reason);
    text += describe_site(resident.cluster.launch, who, *group.command);
  }
  throw SimulationError(text);
}

}  // namespace

void run_blocks(Launch& launch) {
  const int64_t clusters = launch.blocks() / launch.cluster_blocks;
  std::list<Resident> residents;
  int64_t started = 0;
  while (started < clusters || !residents.empty()) {
    bool progress = false;
    bool polling = false;
    for (Resident& resident : residents) {
      for (Team& team : resident.teams) {
        const Team::Progress made = team.run();
        progress |= made != Team::Progress::None;
        polling |= made == Team::Progress::Polling;
      }
    }
    residents.remove_if([](const Resident& resident) { return resident.finished(); });
    if (launch.hooks.poll) launch.hooks.poll();
    int64_t starting = residents.empty() || (polling && residents.size() < kMaxPollingClusters) ? 1 : 0;
    if (!progress && !residents.empty()) {
      const auto stuck = std::find_if_not(residents.begin(), residents.end(), std::mem_fn(&Resident::waits_for_grid));
      if (stuck != residents.end()) fail_deadlock(*stuck);
      if (started == clusters) fail_deadlock(residents.front());
      starting = clusters;
    }
    launch.history.forget_if_full();
    for (; starting > 0 && started < clusters; --starting) residents.emplace_back(launch, started++);
  }
}

}  // namespace tw::sim
