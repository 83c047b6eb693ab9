#pragma once

#include <functional>

#include "jit/jit_config.hpp"

namespace tw::jit {

using tilewright::jit::JITStatistics;

/// Changes the process's statistics, under their lock.
void update_statistics(const std::function<void(JITStatistics&)>& change);
/// Without `cache_size`.
[[nodiscard]] JITStatistics counted_statistics();

}  // namespace tw::jit
