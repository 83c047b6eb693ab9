#pragma once

#include <vector>

#include "frontend/builder.h"

// The annotations that change what a launch computes.

namespace tw::frontend {

/// Reads outside `tensor` give the constant `value` in place of zero.
void annotate_safe_value(Builder& builder, const Buffer& tensor, const Value& value);

/// The element at the logical indices `vars` of an array of `shape` lies at the physical `indices`. This moves the
/// launch's accesses to a global tensor; on a tile it is a hint.
void annotate_layout(Builder& builder, const Buffer& buffer, const std::vector<Value>& shape,
                     const std::vector<Value>& vars, const std::vector<Value>& indices);

/// Ensures: `body` reaches `tensor` only through the layout's view.
[[nodiscard]] Block apply_layout(const Function& function, const Block& body, const Buffer& tensor,
                                 const GlobalLayout& layout);

}  // namespace tw::frontend
