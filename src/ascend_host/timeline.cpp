#include "ascend_host/timeline.h"

#include <algorithm>

namespace ascend_host {

const char* name_of(pipe_t pipe) {
  constexpr const char* kNames[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};
  return kNames[pipe];
}

void Timeline::run(pipe_t pipe, int64_t cycles) {
  stall(pipe, free_at_[PIPE_S]);
  append(busy_[pipe], free_at_[pipe], cycles);
  free_at_[pipe] += cycles;
  ++calls_[pipe];
}

int64_t Timeline::set_flag(pipe_t pipe) {
  ++sets_;
  return std::max(free_at_[pipe], free_at_[PIPE_S]);
}

void Timeline::stall(pipe_t pipe, int64_t until) { free_at_[pipe] = std::max(free_at_[pipe], until); }

void Timeline::barrier(pipe_t pipe) {
  ++barriers_[pipe];
  if (pipe == PIPE_ALL) stall(PIPE_S, std::ranges::max(free_at_));
}

void Timeline::report(Statistics& statistics) const {
  const auto raise = [&](const std::string& name, int64_t value) {
    double& figure = statistics[name];
    figure = std::max(figure, static_cast<double>(value));
  };
  raise("cycles", std::ranges::max(free_at_));
  raise("sets", sets_);
  for (int pipe = 0; pipe <= PIPE_ALL; ++pipe) {
    const std::string name = name_of(static_cast<pipe_t>(pipe));
    raise("barriers." + name, barriers_[pipe]);
    if (pipe == PIPE_ALL) break;
    raise("calls." + name, calls_[pipe]);
    raise("busy." + name, total_bytes(busy_[pipe]));
  }
  // A core has only one of the two pipes that compute.
  Ranges either = busy_[busy_[PIPE_V].empty() ? PIPE_M : PIPE_V];
  either.insert(either.end(), busy_[PIPE_MTE2].begin(), busy_[PIPE_MTE2].end());
  raise("overlap", total_bytes(either) - total_bytes(merged(either)));
}

}  // namespace ascend_host
