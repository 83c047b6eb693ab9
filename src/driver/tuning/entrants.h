#pragma once

#include "driver/tuning/tuner.h"
#include "driver/variant.h"

namespace tw::driver {

/// A candidate on its way to being measured.
struct Entrant {
  Trial trial;
  runtime::Signature signature;
  /// It has code only if it is to be measured.
  std::optional<Variant> variant;
  /// The earlier candidate that has the same code.
  std::optional<size_t> twin;
};

/// Lowers every candidate for its workload's arguments, and compiles those that are worth it: not one that repeats an
/// earlier one's code, nor one that is expected to spill while another is not. All cores take part.
/// `simulator_poll` is for the simulator's code to call.
[[nodiscard]] std::vector<Entrant> compile_entrants(const Sweep& sweep, const std::map<size_t, Workload>& workloads,
                                                    const std::function<void()>& simulator_poll);

}  // namespace tw::driver
