#include "checks.hpp"

#include <cmath>
#include <cstdint>
#include <cstdlib>

void expect(bool holds, const std::string& claim) {
  if (holds) return;
  std::fprintf(stderr, "expected that %s\n", claim.c_str());
  std::exit(1);
}

void expect_success(StatusCode status) {
  expect(status == StatusCode::SUCCESS,
         std::string("a call succeeds, but it gave ") + StatusCodeToString(status) + ": " + GetLastErrorMessage());
}

void expect_values(const Tensor<float>& actual, const std::vector<float>& expected) {
  const std::vector<float> values = to_host(actual);
  expect(values.size() == expected.size(), "the result has " + std::to_string(expected.size()) + " elements");
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected[i]) <= 2e-5F * (1 + std::abs(expected[i]))) continue;
    expect(false, "element " + std::to_string(i) + " is " + std::to_string(expected[i]) + ", but it is " +
                      std::to_string(values[i]));
  }
}

void expect_product(const Tensor<float>& output, const Tensor<float>& input, const Tensor<float>& weight) {
  const std::vector<float> a = to_host(input);
  const std::vector<float> b = to_host(weight);
  const std::size_t depth = weight.shape()[0];
  const std::size_t columns = weight.shape()[1];
  std::vector<float> product(input.shape()[0] * columns);
  for (std::size_t i = 0; i < product.size(); ++i) {
    double sum = 0;
    for (std::size_t k = 0; k < depth; ++k) sum += double{a[i / columns * depth + k]} * b[k * columns + i % columns];
    product[i] = static_cast<float>(sum);
  }
  expect_values(output, product);
}

Tensor<float> random_matrix(std::size_t rows, std::size_t columns) {
  static std::uint32_t state = 1;
  std::vector<float> values(rows * columns);
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = static_cast<float>(state >> 8) / (1 << 23) - 1;
  }
  Tensor<float> matrix({rows, columns});
  matrix.copy_from_host(values.data());
  return matrix;
}

std::vector<float> to_host(const Tensor<float>& tensor) {
  std::vector<float> values(tensor.numel());
  tensor.copy_to_host(values.data());
  return values;
}
