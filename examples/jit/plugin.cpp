// An operator of your own, with a plugin that states its mathematics. That is compiled for the CPU or the GPU.
#include <cmath>

#include "checks.hpp"
#include "jit/jit_wrapper.hpp"
#include "jit/tensor_expression.hpp"

/// Scales each row to a root mean square of 1, slowly, on the host.
template <class T>
struct RmsNorm {
  int calls = 0;

  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) {
    ++calls;
    std::vector<T> values = to_host(input);
    const std::size_t length = input.shape().back();
    for (std::size_t row = 0; row < values.size(); row += length) {
      T squares = 0;
      for (std::size_t i = row; i < row + length; ++i) squares += values[i] * values[i];
      for (std::size_t i = row; i < row + length; ++i) values[i] /= std::sqrt(squares / T(length) + T(1e-6));
    }
    output.resize(input.shape());
    output.copy_from_host(values.data());
    return StatusCode::SUCCESS;
  }
};

class RmsNormPlugin : public te::ExpressionPlugin {
  std::vector<te::Tensor> Define(const std::vector<te::Tensor>& inputs) override {
    const te::Tensor& x = inputs[0];
    const std::size_t length = x.shape().back();
    const te::Axis k = te::reduce_axis(length);
    const te::Tensor squares = te::compute({x.shape()[0]}, [&](auto& i) { return te::sum(x(i, k) * x(i, k), k); });
    return {te::compute(x.shape(), [&](auto& i, auto& j) { return x(i, j) / te::sqrt(squares(i) / length + 1e-6); })};
  }
};

REGISTER_JIT_PLUGIN("rms_norm_jit", RmsNormPlugin);

template <>
struct tilewright::jit::JITPluginFor<RmsNorm<float>> {
  static constexpr const char* name = "rms_norm_jit";
};

int main() {
  Tensor<float> input = random_matrix(48, 200);
  Tensor<float> expected;
  RmsNorm<float> norm;
  expect_success(norm.Forward(input, expected));

  JITWrapper<RmsNorm<float>> jit_norm(norm);
  Tensor<float> output;
  expect_success(jit_norm.Forward(input, output));
  expect(jit_norm.IsJITCompiled() && norm.calls == 1, "the plugin ran: " + jit_norm.GetLastError());
  expect_values(output, to_host(expected));
  std::printf("the plugin moves %.1f GB/s\n", jit_norm.GetPerformanceProfile().bandwidth_gb_s);

  // The definition above is for matrices only.
  input.reshape({4, 12, 200});
  output.zero();
  expect_success(jit_norm.Forward(input, output));
  expect(!jit_norm.IsJITCompiled() && norm.calls == 2, "the operator's own Forward ran");
  expect_values(output, to_host(expected));
}
