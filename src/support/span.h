#pragma once

#include <memory>
#include <string>

namespace tw {

struct SourceLine {
  std::string file;
  int line = 0;
  std::string text;
};

/// Where in the user's program something came from; null for what the compiler made up.
using Span = std::shared_ptr<const SourceLine>;

}  // namespace tw
