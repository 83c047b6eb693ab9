// How fast the latest call's kernel is, and tuning again if that is too slow.
#include <cmath>

#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"
#include "performance/auto_tuner.hpp"

int main() {
  const Tensor<float> input = random_matrix(96, 64);
  const Tensor<float> weight = random_matrix(64, 80);
  Tensor<float> output({96, 80});
  Gemm<float> gemm;
  gemm.SetWeight(weight);
  JITWrapper<Gemm<float>> jit_gemm(gemm);
  expect_success(jit_gemm.SetJITConfig(ConfigOptimizer::Recommend(96)));
  expect(jit_gemm.GetPerformanceProfile().gflops == 0, "the profile is empty before the first call");
  expect_success(jit_gemm.Forward(input, output));

  const PerformanceProfile profile = jit_gemm.GetPerformanceProfile();
  std::printf("%s: %.1f GFLOPS, %.1f GB/s, %.4f ms, blocks of %d x %d, %s tensor cores\n", profile.kernel_type.c_str(),
              profile.gflops, profile.bandwidth_gb_s, profile.kernel_time_ms, profile.block_size_x,
              profile.block_size_y, profile.used_tensor_core ? "with" : "without");
  const double operations = profile.gflops * profile.kernel_time_ms * 1e6;
  expect(std::abs(operations - 2.0 * 96 * 80 * 64) < 1, "the rate is the product's operations over its time");
  expect(profile.bandwidth_gb_s > 0 && profile.block_size_x > 0, "the profile describes the kernel");

  const double expected_gflops = 1e6;
  if (profile.gflops < expected_gflops) {
    jit_gemm.EnableAutoTuning(true);
    expect_success(jit_gemm.OptimizeJIT());
  }
  output.zero();
  expect_success(jit_gemm.Forward(input, output));
  expect(jit_gemm.IsJITCompiled(), "the wrapper has a tuned kernel: " + jit_gemm.GetLastError());
  expect_product(output, input, weight);
}
