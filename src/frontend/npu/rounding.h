#pragma once

#include "frontend/builder.h"

namespace tw::frontend {

/// `value` as `dtype`, rounded by one of Ascend C's modes, such as "CAST_RINT". Between equal float types, every mode
/// but "CAST_NONE" rounds to a whole number.
[[nodiscard]] Expr rounded_cast(const Builder& builder, DType dtype, const Expr& value, const std::string& mode);

}  // namespace tw::frontend
