// The settings of the process, and those of one wrapper.
#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"

int main() {
  GlobalJITManager& manager = GlobalJITManager::Instance();
  expect_success(manager.Initialize());
  GlobalJITConfig global_config;
  global_config.enable_jit = true;
  global_config.enable_auto_tuning = true;
  global_config.cache_dir = "./jit_cache";
  expect_success(manager.SetGlobalConfig(global_config));

  const Tensor<float> input = random_matrix(96, 64);
  const Tensor<float> weight = random_matrix(64, 80);
  Tensor<float> output({96, 80});
  Gemm<float> gemm;
  gemm.SetWeight(weight);

  JITConfig config;
  config.block_sizes = {32, 64, 128};
  config.tile_sizes = {32, 64};
  config.use_tensor_core = true;
  config.optimization_level = "auto";

  JITWrapper<Gemm<float>> jit_gemm(gemm);
  expect_success(jit_gemm.SetJITConfig(config));
  jit_gemm.EnableJIT(true);
  jit_gemm.EnableAutoTuning(true);
  expect_success(jit_gemm.Forward(input, output));
  expect(jit_gemm.IsJITCompiled(), "the wrapper compiled a kernel: " + jit_gemm.GetLastError());
  expect_product(output, input, weight);

  config.optimization_level = "fastest";
  expect(jit_gemm.SetJITConfig(config) == StatusCode::INVALID_ARGUMENT, "an unknown level is refused");
  expect(jit_gemm.GetJITConfig().optimization_level == "auto", "a refusal changes nothing");
}
