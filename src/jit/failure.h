#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

#include "util/status_code.hpp"

// Where exceptions become statuses.

namespace tw::jit {

using tilewright::jit::StatusCode;

/// An error that names its own status.
class Failure : public std::runtime_error {
 public:
  Failure(StatusCode code, const std::string& message) : runtime_error(message), code_(code) {}
  [[nodiscard]] StatusCode code() const { return code_; }

 private:
  StatusCode code_;
};

template <class... Args>
[[noreturn]] void fail(StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Requires: an exception is being handled. Makes its message the thread's last, and gives its status: a `Failure`'s
/// own, COMPILATION_ERROR, INVALID_ARGUMENT, CUDA_ERROR for a `DeviceError`, CACHE_CORRUPTED for a `StorageError`, and
/// else EXECUTION_ERROR.
StatusCode report_current_exception() noexcept;

/// How often this thread's last message has been set. It tells a new message from an old one.
[[nodiscard]] uint64_t errors_reported() noexcept;

/// SUCCESS if `work` returns.
template <class Work>
StatusCode guarded(const Work& work) noexcept {
  try {
    work();
    return StatusCode::SUCCESS;
  } catch (...) {
    return report_current_exception();
  }
}

}  // namespace tw::jit
