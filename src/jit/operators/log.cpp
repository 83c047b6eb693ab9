#include "util/log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace tilewright::jit {
namespace {

constexpr std::array<std::string_view, 5> kLevelNames{"debug", "info", "warning", "error", "off"};

LogLevel level_from_environment() noexcept {
  const char* asked = std::getenv("TILEWRIGHT_LOG");
  if (asked == nullptr || *asked == 0) return LogLevel::Warning;
  const auto* found = std::ranges::find(kLevelNames, asked);
  if (found != kLevelNames.end()) return static_cast<LogLevel>(found - kLevelNames.begin());
  std::fprintf(stderr, "tilewright: warning: TILEWRIGHT_LOG must be debug, info, warning, error or off\n");
  return LogLevel::Warning;
}

std::atomic<LogLevel>& log_level() noexcept {
  static std::atomic<LogLevel> level = level_from_environment();
  return level;
}

struct LogOutput {
  /// A sink may call the library, which may log.
  std::recursive_mutex mutex;
  LogSink sink;
};

/// Never destroyed, since threads and static objects may log while the process ends.
LogOutput& log_output() {
  static auto* const output = new LogOutput;
  return *output;
}

}  // namespace

void SetLogLevel(LogLevel level) noexcept { log_level() = level; }
LogLevel GetLogLevel() noexcept { return log_level(); }

void SetLogSink(LogSink sink) {
  const std::lock_guard lock(log_output().mutex);
  log_output().sink = std::move(sink);
}

void Log(LogLevel level, std::string_view message) noexcept {
  if (level < GetLogLevel() || level >= LogLevel::Off) return;
  try {
    const std::lock_guard lock(log_output().mutex);
    if (const LogSink sink = log_output().sink) return sink(level, message);
    fmt::print(stderr, "tilewright: {}: {}\n", kLevelNames.at(static_cast<size_t>(level)), message);
  } catch (...) {
    std::fputs("tilewright: a message could not be logged\n", stderr);
  }
}

}  // namespace tilewright::jit
