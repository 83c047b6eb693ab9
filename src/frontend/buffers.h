#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/builder.h"

// Declarations of tensors, tiles and views.

namespace tw::frontend {

using Sizes = std::vector<Value>;

/// Such as "(64, n)".
[[nodiscard]] std::string shape_text(const std::vector<Expr>& shape);
[[nodiscard]] std::string shape_text(const std::vector<int64_t>& shape);
/// Such as "a fragment".
[[nodiscard]] std::string_view kind_text(const Buffer& buffer);

/// Row-major, unless `strides` are given.
Buffer declare_tensor(Builder& builder, const std::string& name, DType dtype, const Sizes& shape,
                      const std::optional<Sizes>& strides);
Value declare_scalar(Builder& builder, const std::string& name, DType dtype);
/// A size that each call binds.
[[nodiscard]] Value declare_symbol(Builder& builder, const std::string& name, DType dtype);
/// An on-chip buffer, or, for `Scope::Global`, scratch that lives for one call.
Buffer allocate(Builder& builder, const std::string& name, DType dtype, const Sizes& shape, Scope scope,
                Bank bank = Bank::Any);
/// The same storage under another shape or type. Without `shape`, the last dimension absorbs a change of width.
[[nodiscard]] Buffer view(Builder& builder, const Buffer& base, const std::string& name, DType dtype,
                          const std::optional<Sizes>& shape);
Buffer tensor_at(Builder& builder, const Value& address, const std::string& name, DType dtype, const Sizes& shape,
                 const std::optional<Sizes>& strides);

}  // namespace tw::frontend
