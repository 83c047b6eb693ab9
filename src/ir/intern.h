#pragma once

#include "ir/buffer.h"

// Constructors that are private to this folder.

namespace tw {

/// The one live node equal to `node`, whose derived fields it fills in. It neither checks nor folds: only the
/// constructors of expressions call it. Thread-safe.
Expr intern(ExprNode&& node);

/// `make_view` with the given strides, or row-major ones if there are none.
Buffer make_strided_view(const Buffer& base, std::string name, DType dtype, std::vector<Expr> shape,
                         std::vector<Expr> strides);

}  // namespace tw
