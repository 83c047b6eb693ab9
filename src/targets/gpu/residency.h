#pragma once

#include "ir/stmt.h"

namespace tw::gpu {

/// For a kernel that reduces, multiplies no tiles and has no local arrays: the registers that its fragments take in all
/// threads together, at their peak.
std::optional<int64_t> row_words(const Block& body);

}  // namespace tw::gpu
