#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/error.h"
#include "te/tensor.h"

// How operators check and compute shapes. `op` is the operator that an error names.

namespace tw::ops {

using te::Tensor;
using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

template <class... Args>
[[noreturn]] void reject(std::string_view op, fmt::format_string<Args...> format, Args&&... args) {
  refuse({}, "{}: {}", op, fmt::format(format, std::forward<Args>(args)...));
}

/// Such as "(n, 3)".
std::string describe(const Shape& shape);
/// Such as "'A' of shape (n, 3)".
std::string describe(const Tensor& tensor);

/// int32, or int64 if it does not fit.
Expr size_of(int64_t number);
// Sizes in normal form. Constants widen, and do not wrap.
Expr plus(const Expr& a, const Expr& b);
Expr times(const Expr& a, const Expr& b);
Expr element_count(const Shape& shape);
/// Equal for all values of their variables.
bool same_size(const Expr& a, const Expr& b);

void require_sizes(std::string_view op, const Shape& shape);
void require_rank(std::string_view op, const Tensor& tensor, size_t rank);
void require_shape(std::string_view op, const Tensor& tensor, const Shape& shape);
void require_float(std::string_view op, const Tensor& tensor);

/// The dimension that `axis` names.
size_t dimension_of(std::string_view op, int64_t axis, size_t rank);
/// For each dimension, whether one of `axes` names it. Refuses repeats.
std::vector<bool> dimensions_of(std::string_view op, const std::vector<int64_t>& axes, size_t rank);
/// The items whose flag equals `wanted`.
std::vector<Expr> pick(const std::vector<Expr>& items, const std::vector<bool>& flags, bool wanted);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
void require_broadcasts(std::string_view op, const Tensor& tensor, const Shape& shape);
/// The indices into `shape` of the element that is broadcast to `at`.
Indices broadcast_indices(const Shape& shape, const Indices& at);
/// The row-major position of `at`, as a `dtype`.
Expr position_of(const Indices& at, const Shape& shape, DType dtype);

}  // namespace tw::ops
