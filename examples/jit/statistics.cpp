// What the process has compiled, and how often the cache had the kernel.
#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"

int main() {
  // An empty cache of its own makes the counts the same at each run.
  GlobalJITManager& manager = GlobalJITManager::Instance();
  GlobalJITConfig config;
  config.cache_dir = "./jit_cache";
  expect_success(manager.SetGlobalConfig(config));
  expect_success(manager.ClearAllCaches());

  const Tensor<float> input = random_matrix(96, 64);
  const Tensor<float> weight = random_matrix(64, 80);
  Tensor<float> output({96, 80});
  Gemm<float> gemm;
  gemm.SetWeight(weight);
  JITWrapper<Gemm<float>> first(gemm);
  JITWrapper<Gemm<float>> second(gemm);
  expect_success(first.Forward(input, output));
  output.zero();
  expect_success(second.Forward(input, output));
  expect_product(output, input, weight);

  const JITStatistics statistics = manager.GetStatistics();
  std::printf("%zu compiled, in %.2f s each; %.0f%% of lookups hit; %zu active\n", statistics.total_compilations,
              statistics.GetAverageCompilationTime(), statistics.GetCacheHitRate() * 100, statistics.active_kernels);
  expect(statistics.total_compilations == 1 && statistics.active_kernels == 1, "the wrappers share one kernel");
  expect(statistics.GetCacheHitRate() == 0.5, "the first lookup misses, and the second hits");
  expect(statistics.GetAverageCompilationTime() > 0, "the compilation was timed");
}
