// An operator of your own, with a template that writes its CUDA kernel. With no GPU, the operator itself runs.
#include "checks.hpp"
#include "jit/jit_wrapper.hpp"

struct Cube {
  int calls = 0;

  StatusCode Forward(const Tensor<float>& input, Tensor<float>& output) {
    ++calls;
    std::vector<float> values = to_host(input);
    for (float& value : values) value = value * value * value;
    output.resize(input.shape());
    output.copy_from_host(values.data());
    return StatusCode::SUCCESS;
  }
};

class CubeTemplate : public IKernelTemplate {
  std::string GenerateKernelCode(const JITConfig& config) override {
    return "constexpr long long kThreads = " + std::to_string(config.block_size) + R"(;
      __global__ void cube(const float* input, float* output, long long count) {
        const long long i = blockIdx.x * kThreads + threadIdx.x;
        if (i < count) output[i] = input[i] * input[i] * input[i];
      })";
  }
};

REGISTER_KERNEL_TEMPLATE("cube_kernel", CubeTemplate);

template <>
struct tilewright::jit::JITPluginFor<Cube> {
  static constexpr const char* name = "cube_kernel";
};

int main() {
  const Tensor<float> input = random_matrix(33, 100);
  Tensor<float> expected;
  Cube cube;
  expect_success(cube.Forward(input, expected));

  JITWrapper<Cube> jit_cube(cube);
  Tensor<float> output;
  expect_success(jit_cube.Forward(input, output));
  expect_values(output, to_host(expected));
  if (!UsesGpu()) {
    expect(!jit_cube.IsJITCompiled() && cube.calls == 2, "the operator's own Forward ran");
    expect(jit_cube.GetLastError().find("needs a GPU") != std::string::npos, "the wrapper says why");
    return 0;
  }
  expect(jit_cube.IsJITCompiled() && cube.calls == 1, "the template's kernel ran: " + jit_cube.GetLastError());

  // The same kernel with no wrapper.
  const JITCompiler compiler;
  const JITConfig config;
  const JITCompileResult compiled = KernelTemplateManager::Instance().CreateKernel("cube_kernel", config, compiler);
  expect_success(compiled.status);
  output.zero();
  const KernelLaunch launch{input.numel() / config.block_size + 1, config.block_size};
  expect_success(compiled.kernel.Launch(launch, {input, output, input.numel()}));
  expect_values(output, to_host(expected));
}
