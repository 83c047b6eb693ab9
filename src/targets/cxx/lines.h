#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

namespace tw::cxx {

/// Indented lines of C++.
struct Lines {
  std::string text;
  size_t depth = 0;

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text.append(2 * depth, ' ');
    text += fmt::format(format, std::forward<Args>(args)...);
    text += '\n';
  }
};

}  // namespace tw::cxx
