// A kernel from tensor expressions, with no operator: a matrix product, with its bias and ReLU fused into it.
#include "checks.hpp"
#include "jit/tensor_expression.hpp"

int main() {
  constexpr std::size_t kRows = 48;
  constexpr std::size_t kDepth = 32;
  constexpr std::size_t kColumns = 64;
  const te::Tensor x = te::placeholder({kRows, kDepth}, "x");
  const te::Tensor w = te::placeholder({kDepth, kColumns}, "w");
  const te::Tensor b = te::placeholder({1, kColumns}, "b");
  const te::Axis k = te::reduce_axis(kDepth);
  const te::Tensor xw = te::compute({kRows, kColumns}, [&](auto& i, auto& j) { return te::sum(x(i, k) * w(k, j), k); });
  const te::Tensor y = te::compute(xw.shape(), [&](auto& i, auto& j) { return te::maximum(xw(i, j) + b(0, j), 0); });
  te::Kernel layer;
  expect_success(layer.Compile({x, w, b, y}));

  const Tensor<float> input = random_matrix(kRows, kDepth);
  const Tensor<float> weight = random_matrix(kDepth, kColumns);
  const Tensor<float> bias = random_matrix(1, kColumns);
  Tensor<float> output;
  expect_success(layer(input, weight, bias, output));

  const std::vector<float> inputs = to_host(input);
  const std::vector<float> weights = to_host(weight);
  const std::vector<float> biases = to_host(bias);
  std::vector<float> expected;
  for (std::size_t i = 0; i < kRows; ++i) {
    for (std::size_t j = 0; j < kColumns; ++j) {
      float sum = biases[j];
      for (std::size_t step = 0; step < kDepth; ++step) sum += inputs[i * kDepth + step] * weights[step * kColumns + j];
      expected.push_back(sum > 0 ? sum : 0);
    }
  }
  expect_values(output, expected);
}
