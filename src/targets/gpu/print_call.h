#pragma once

#include <string>
#include <vector>

#include "ir/stmt.h"

namespace tw::gpu {

/// The arguments of a `printf` that writes one line.
struct PrintCall {
  std::string format;
  /// Each is 8 bytes wide.
  std::vector<Expr> values;
};

/// Refuses more values than a GPU's `printf` takes.
[[nodiscard]] PrintCall print_call(const Print& print, const Span& span);

}  // namespace tw::gpu
