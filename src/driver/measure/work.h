#pragma once

#include "ir/function.h"
#include "runtime/call.h"

namespace tw::driver {

/// What one call does, counted from the program as it was written. The padding of tiles at an edge counts as work.
struct Work {
  /// In matrix products, where a multiply and an add are two.
  double product_operations = 0;
  /// The operands' type in the products that do the most.
  DType product_dtype = DType::F32;
  /// On floats elsewhere. A mathematical function counts as one.
  double other_operations = 0;
  /// The least that must cross the memory bus: what is read of each tensor and what is written, each at most once.
  double bytes = 0;
  /// False if a loop or a branch depends on data, or had too many cases to go through. Such a loop counts as one
  /// iteration, and such a branch as taken.
  bool exact = true;
};

/// Requires: the function is at `Level::Tile`, and `call` is a finished call of it.
[[nodiscard]] Work count_work(const Function& function, const runtime::Call& call);
/// The same for any call. Refuses a function whose sizes come with the call.
[[nodiscard]] Work count_work(const Function& function);

}  // namespace tw::driver
