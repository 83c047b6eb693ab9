#pragma once

#include "ir/function.h"

// The passes over loops that users can run themselves.

namespace tw::te {

/// Which loops are unrolled besides those that are marked so.
struct UnrollLimits {
  /// A serial loop is, if it then holds at most this many statements and at most `depth` unrolled loops, one in
  /// another; or if it has at most `extent` steps. A loop around one that stays a loop never is.
  int64_t statements = 0;
  int64_t depth = 8;
  int64_t extent = 0;
  /// Write out each step. Otherwise, and where a step defines a name, the loop is only marked, for the back end.
  bool expand = true;
};

[[nodiscard]] Function unroll_loops(Function function, const UnrollLimits& limits);

/// Makes every vectorised loop serial. In a kernel of one thread, a schedule's vectors are parallel loops.
[[nodiscard]] Function serialize_vector_loops(Function function);

}  // namespace tw::te
