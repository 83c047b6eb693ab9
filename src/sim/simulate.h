#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string_view>

#include "ir/verifier.h"

namespace tw::sim {

/// The simulated program went wrong. The message names the fault, the threads and the user's source lines.
class SimulationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Hooks {
  /// Takes each line of `Print`, without its newline. If not set, lines go to standard output.
  std::function<void(std::string_view line)> print;
  /// If set, called many times a second. It may throw to stop the run.
  std::function<void()> poll;
};

/// Throws a `CompileError` if the function calls an extern function, which the simulator cannot run.
void check_supported(const Function& function);

/// Runs the function's kernels in order on host memory. At `Level::Tile` it gives the lock-step meaning of unlowered
/// IR; at `Level::Thread` it models the GPU and looks for races and deadlocks. `parameters` holds each tensor's address
/// or scalar's bits. Scratch tensors are allocated here. `warp_size` is 32 or 64.
void simulate(const Function& function, Level level, std::span<const uint64_t> parameters,
              std::span<const int64_t> symbols, const Hooks& hooks = {}, int warp_size = 32);

}  // namespace tw::sim
