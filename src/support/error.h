#pragma once

#include <fmt/core.h>

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>

#include "support/span.h"

namespace tw {

/// A source line without the blanks around it, as messages quote it.
std::string_view trimmed_text(const SourceLine& line);

/// The program cannot be compiled. The message starts with the file and line, and ends with the source line.
class CompileError : public std::runtime_error {
 public:
  CompileError(const Span& span, const std::string& message);
};

/// A call's arguments do not fit the kernel.
class ArgumentError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A driver, library or device is missing or has failed.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file cannot be read or written, or does not hold what it should.
class StorageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault in Tilewright itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <class... Args>
[[noreturn]] void refuse(const Span& span, fmt::format_string<Args...> format, Args&&... args) {
  throw CompileError(span, fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void internal_error(std::string_view what, std::source_location where = std::source_location::current());

inline void ensure(bool condition, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!condition) internal_error(what, where);
}

}  // namespace tw
