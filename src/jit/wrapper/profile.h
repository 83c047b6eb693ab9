#pragma once

#include <functional>

#include "jit/jit_config.hpp"
#include "jit/problem.h"

namespace tw::jit {

using tilewright::jit::PerformanceProfile;

/// Sets `kernel_time_ms` and, on a GPU, `launch_overhead_ms`. `launch` must use the default stream.
void time_launches(DLDevice device, const std::function<void()>& launch, PerformanceProfile& profile);

/// The same for a problem like this one, with made-up operands: the caller's may have gone, and must not be written.
void time_problem(Problem problem, const std::function<void(const Problem&)>& launch, PerformanceProfile& profile);

/// Sets the rates from the work and `kernel_time_ms`.
void set_rates(const ProblemWork& work, PerformanceProfile& profile);

}  // namespace tw::jit
