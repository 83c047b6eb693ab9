#include "jit/wrapper/statistics.h"

#include <mutex>

namespace tw::jit {
namespace {

std::mutex statistics_mutex;
JITStatistics process_statistics;

}  // namespace

void update_statistics(const std::function<void(JITStatistics&)>& change) {
  const std::lock_guard lock(statistics_mutex);
  change(process_statistics);
}

JITStatistics counted_statistics() {
  const std::lock_guard lock(statistics_mutex);
  return process_statistics;
}

}  // namespace tw::jit
