#pragma once

#include "analysis/facts.h"

namespace tw {

/// The element offset of `indices`, simplified: I32 if every offset inside the buffer fits, else I64.
[[nodiscard]] Expr flat_offset(const Buffer& buffer, const std::vector<Expr>& indices, const Facts& facts);

/// Requires: no regions are left. Ensures: every place has one index, into a buffer or view of one dimension and
/// stride 1.
[[nodiscard]] Kernel flatten(const Function& function, const Kernel& kernel);

}  // namespace tw
