// Runs both kernels through the wrapper, on an NPU or on the host implementation, and compares them with plain C++.

#include "rope_wrapper.h"

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using rope::DType;
using rope::Matrix;
using Elements = std::vector<uint16_t>;

void check(aclError status) {
  if (status != ACL_SUCCESS) throw std::runtime_error("the runtime failed with status " + std::to_string(status));
}

float widen(uint16_t element) {
  const uint32_t bits = uint32_t{element} << 16;
  float value = 0;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

/// Rounds a finite value to the nearest bfloat16, ties to even.
uint16_t narrow(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/// Values between -2 and 2. There is a spare one at the end, so that even no rows have memory.
Elements noise(int64_t count, uint32_t state) {
  Elements elements(count + 1);
  for (uint16_t& element : elements) {
    state = state * 1664525 + 1013904223;
    element = narrow(static_cast<float>(state >> 16) / 16384 - 2);
  }
  return elements;
}

class OnDevice {
 public:
  explicit OnDevice(const Elements& elements) : bytes_(elements.size() * sizeof(uint16_t)) {
    check(aclrtMalloc(&data_, bytes_, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMemcpy(data_, bytes_, elements.data(), bytes_, ACL_MEMCPY_HOST_TO_DEVICE));
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { aclrtFree(data_); }

  Matrix matrix(int64_t rows, int64_t columns, int64_t stride) const {
    return {data_, DType::BFloat16, rows, columns, stride};
  }

  Elements read() const {
    Elements elements(bytes_ / sizeof(uint16_t));
    check(aclrtMemcpy(elements.data(), bytes_, data_, bytes_, ACL_MEMCPY_DEVICE_TO_HOST));
    return elements;
  }

 private:
  size_t bytes_;
  void* data_ = nullptr;
};

/// Products of bfloat16 are exact in float, so the results must be equal, as must all that is not rotated.
void test_rotation(int64_t head_dim, int64_t rope_dim, int64_t rows, int64_t stride, aclrtStream stream) {
  Elements x = noise(rows * stride, 1);
  const Elements sin = noise(rows * rope_dim, 2);
  const Elements cos = noise(rows * rope_dim, 3);
  const OnDevice x_there(x), sin_there(sin), cos_there(cos);
  rope::rope_in_place(x_there.matrix(rows, head_dim, stride), sin_there.matrix(rows, rope_dim, rope_dim),
                      cos_there.matrix(rows, rope_dim, rope_dim), stream);
  check(aclrtSynchronizeStream(stream));

  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < rope_dim; i += 2) {
      uint16_t* pair = &x[row * stride + i];
      const int64_t at = row * rope_dim + i;
      const float even = widen(pair[0]), odd = widen(pair[1]);
      pair[0] = narrow(even * widen(cos[at]) - odd * widen(sin[at]));
      pair[1] = narrow(odd * widen(cos[at + 1]) + even * widen(sin[at + 1]));
    }
  }
  if (x_there.read() != x) {
    throw std::runtime_error("wrong result for head_dim " + std::to_string(head_dim) + ", " + std::to_string(rows) +
                             " rows and stride " + std::to_string(stride));
  }
}

void test_refusals(aclrtStream stream) {
  const Elements elements = noise(4 * 576, 1);
  const OnDevice x_there(elements), table_there(elements);
  const Matrix x = x_there.matrix(4, 576, 576), table = table_there.matrix(4, 64, 64);
  const auto expect_refusal = [&](const char* rule, const Matrix& bad_x, const Matrix& bad_cos) {
    try {
      rope::rope_in_place(bad_x, table, bad_cos, stream);
    } catch (const std::invalid_argument& error) {
      if (std::strstr(error.what(), rule) != nullptr) return;
      throw;
    }
    throw std::runtime_error(std::string("not refused: ") + rule);
  };
  expect_refusal("no kernel was built", x_there.matrix(4, 512, 576), table);
  expect_refusal("x must be bfloat16", {x.data, DType::Float16, 4, 576, 576}, table);
  expect_refusal("x must have contiguous rows", {x.data, x.dtype, 4, 576, 576, 2}, table);
  expect_refusal("x must have data", {nullptr, x.dtype, 4, 576, 576}, table);
  expect_refusal("x must be aligned", {static_cast<char*>(x.data) + 1, x.dtype, 4, 576, 576}, table);
  expect_refusal("x must have from 0", x_there.matrix(rope::kMaxRows + 1, 576, 576), table);
  expect_refusal("x must have rows that do not overlap", x_there.matrix(4, 576, 64), table);
  expect_refusal("x must span", x_there.matrix(4, 576, int64_t{1} << 62), table);
  expect_refusal("cos must have x's rows", x, table_there.matrix(3, 64, 64));
  expect_refusal("cos must be dense", x, table_there.matrix(4, 64, 128));
  expect_refusal("cos must not overlap", x, x_there.matrix(4, 64, 64));
  check(aclrtSynchronizeStream(stream));
  if (x_there.read() != elements) throw std::runtime_error("a refused call changed x");
}

void run_tests() {
  aclrtStream stream = nullptr;
  check(aclInit(nullptr));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&stream));
  for (const int64_t rows : {0, 1, 47, 200}) {
    for (const int64_t gap : {0, 13}) {
      test_rotation(576, 64, rows, 576 + gap, stream);
      test_rotation(128, 128, rows, 128 + gap, stream);
    }
  }
  test_refusals(stream);
  check(aclrtDestroyStream(stream));
  check(aclrtResetDevice(0));
  check(aclFinalize());
}

}  // namespace

int main() {
  try {
    run_tests();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "FAILED: %s\n", error.what());
    return 1;
  }
  std::puts("Both kernels are correct.");
}
