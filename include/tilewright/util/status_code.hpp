#pragma once

#include <iosfwd>
#include <string>

namespace tilewright::jit {

enum class StatusCode {
  SUCCESS = 0,
  NOT_IMPLEMENTED = 1001,
  CUDA_ERROR = 2000,
  INVALID_ARGUMENT = 4001,
  COMPILATION_ERROR = 5000,
  COMPILATION_TIMEOUT = 5002,
  EXECUTION_ERROR = 6000,
  KERNEL_NOT_FOUND = 6005,
  NOT_INITIALIZED = 7001,
  NOT_COMPILED = 7003,
  CACHE_CORRUPTED = 8002,
  PLUGIN_NOT_FOUND = 9001,
  SHAPE_MISMATCH = 10002,
  UNSUPPORTED_TYPE = 11001,
};

/// The code's name, such as "SHAPE_MISMATCH".
const char* StatusCodeToString(StatusCode code) noexcept;
std::ostream& operator<<(std::ostream& stream, StatusCode code);

/// Why this thread's latest failed call failed. A call that succeeds leaves it as it is.
std::string GetLastErrorMessage();

/// Makes `message` the thread's last, and returns `code`. Your own operators and plugins can fail with it.
StatusCode ReportError(StatusCode code, std::string message) noexcept;

}  // namespace tilewright::jit
