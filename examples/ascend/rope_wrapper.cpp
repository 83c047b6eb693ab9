#include "rope_wrapper.h"

#include <stdexcept>
#include <string>

// CMake gives each generated entry a name of its own, and passes that in these macros.
extern "C" {
using RopeEntry = void(uint8_t* x_in, uint8_t* sin, uint8_t* cos, uint8_t* x_out, int rows, int stride,
                       aclrtStream stream);
RopeEntry XLLM_TL_ROPE_ENTRY;
RopeEntry XLLM_TL_ROPE_128_ENTRY;
}

namespace rope {
namespace {

constexpr int64_t kElementBytes = 2;

struct Variant {
  int64_t head_dim;
  int64_t rope_dim;
  RopeEntry* entry;
};

/// The sizes are those of CODEGEN_ARGS in CMakeLists.txt.
constexpr Variant kVariants[] = {{576, 64, XLLM_TL_ROPE_ENTRY}, {128, 128, XLLM_TL_ROPE_128_ENTRY}};

void require(bool holds, const char* name, const char* rule) {
  if (!holds) throw std::invalid_argument(std::string("rope_in_place: ") + name + " must " + rule);
}

const Variant& variant_for(int64_t head_dim, int64_t rope_dim) {
  for (const Variant& variant : kVariants) {
    if (variant.head_dim == head_dim && variant.rope_dim == rope_dim) return variant;
  }
  throw std::invalid_argument("rope_in_place: no kernel was built for head_dim " + std::to_string(head_dim) +
                              " and rope_dim " + std::to_string(rope_dim));
}

uintptr_t address_of(const Matrix& matrix) { return reinterpret_cast<uintptr_t>(matrix.data); }

uint8_t* bytes_of(const Matrix& matrix) { return static_cast<uint8_t*>(matrix.data); }

/// A single row has no stride to speak of.
int64_t stride_of(const Matrix& matrix) { return matrix.rows > 1 ? matrix.row_stride : matrix.columns; }

uintptr_t end_of(const Matrix& matrix) {
  return address_of(matrix) + ((matrix.rows - 1) * stride_of(matrix) + matrix.columns) * kElementBytes;
}

void check_elements(const Matrix& matrix, const char* name) {
  require(matrix.dtype == DType::BFloat16, name, "be bfloat16");
  require(matrix.column_stride == 1, name, "have contiguous rows");
  require(matrix.data != nullptr || matrix.rows == 0, name, "have data");
  require(address_of(matrix) % kElementBytes == 0, name, "be aligned to its elements");
}

void check_table(const Matrix& table, const char* name, const Matrix& x, int64_t rope_dim) {
  check_elements(table, name);
  require(table.rows == x.rows && table.columns == rope_dim, name, "have x's rows and rope_dim columns");
  require(stride_of(table) == rope_dim, name, "be dense");
  require(x.rows == 0 || end_of(table) <= address_of(x) || end_of(x) <= address_of(table), name, "not overlap x");
}

}  // namespace

void rope_in_place(const Matrix& x, const Matrix& sin, const Matrix& cos, aclrtStream stream) {
  const Variant& variant = variant_for(x.columns, sin.columns);
  const int64_t stride = stride_of(x);
  check_elements(x, "x");
  require(x.rows >= 0 && x.rows <= kMaxRows, "x", "have from 0 to 65536 rows");
  require(stride >= x.columns, "x", "have rows that do not overlap");
  // The kernel would clip what lies beyond its declared shape.
  require(x.rows <= 1 || stride <= (kMaxRows - 1) * x.columns / (x.rows - 1), "x", "span at most 65536 dense rows");
  check_table(sin, "sin", x, variant.rope_dim);
  check_table(cos, "cos", x, variant.rope_dim);
  if (x.rows == 0) return;
  variant.entry(bytes_of(x), bytes_of(sin), bytes_of(cos), bytes_of(x), static_cast<int>(x.rows),
                static_cast<int>(stride), stream);
}

}  // namespace rope
