#pragma once

#include "te/automatic/contraction_form.h"

namespace tw::te {

struct ProductTiling {
  /// The rows and the columns.
  std::array<int64_t, 2> sides{};
  int64_t depth = 0;
  /// How many blocks share each sum. It divides the number of steps.
  int64_t splits = 1;
};

/// The sizes to write. The target's own passes refit them, as they do a user's.
ProductTiling choose_tiling(const Contraction& form, const Hardware& hardware);

}  // namespace tw::te
