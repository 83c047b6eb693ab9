#pragma once

#include <acl/acl.h>

#include <cstdint>

namespace rope {

/// The bound that rope.py declares.
constexpr int64_t kMaxRows = 65536;

enum class DType { Float16, BFloat16, Float32 };

/// A view of device memory. Strides count elements.
struct Matrix {
  void* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;
};

/// Queues the rotation of the first `sin.columns` elements of each row of `x`, in interleaved pairs.
///
/// All three are bfloat16, with the same number of rows; `sin` and `cos` are dense. The columns of `x` and `sin` are
/// 576 and 64, or 128 and 128. Anything else throws std::invalid_argument, and changes nothing.
void rope_in_place(const Matrix& x, const Matrix& sin, const Matrix& cos, aclrtStream stream);

}  // namespace rope
