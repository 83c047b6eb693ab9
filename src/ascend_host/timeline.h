#pragma once

#include <array>
#include <string>

#include "ascend_host/history.h"

namespace ascend_host {

using Statistics = std::map<std::string, double, std::less<>>;

const char* name_of(pipe_t pipe);

/// When one core's pipes would be busy, if each took time in proportion to its work. It shows what can overlap, and
/// does not predict the hardware's speed.
class Timeline {
 public:
  void run(pipe_t pipe, int64_t cycles);
  /// When a flag that the pipe sets now is raised.
  int64_t set_flag(pipe_t pipe);
  void stall(pipe_t pipe, int64_t until);
  void barrier(pipe_t pipe);
  /// Raises each figure to this core's.
  void report(Statistics& statistics) const;

 private:
  std::array<int64_t, PIPE_ALL> free_at_{};
  std::array<int64_t, PIPE_ALL> calls_{};
  std::array<int64_t, PIPE_ALL + 1> barriers_{};
  std::array<Ranges, PIPE_ALL> busy_;
  int64_t sets_ = 0;
};

}  // namespace ascend_host
