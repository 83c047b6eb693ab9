// The cache, saved as one file and loaded again, as for another machine of the same kind.
#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"

int main() {
  GlobalJITManager& manager = GlobalJITManager::Instance();
  GlobalJITConfig config;
  config.cache_dir = "./jit_cache";
  expect_success(manager.SetGlobalConfig(config));

  const Tensor<float> input = random_matrix(96, 64);
  const Tensor<float> weight = random_matrix(64, 80);
  Gemm<float> gemm;
  gemm.SetWeight(weight);
  const auto compilations_in_a_call = [&] {
    manager.ResetStatistics();
    Tensor<float> output({96, 80});
    JITWrapper<Gemm<float>> jit_gemm(gemm);
    expect_success(jit_gemm.Forward(input, output));
    expect(jit_gemm.IsJITCompiled(), "the wrapper has a kernel: " + jit_gemm.GetLastError());
    expect_product(output, input, weight);
    return manager.GetStatistics().total_compilations;
  };

  expect_success(manager.ClearAllCaches());
  expect(compilations_in_a_call() == 1, "an empty cache leaves the kernel to compile");
  expect_success(manager.SaveCacheToFile("./jit_cache.bin"));

  expect_success(manager.ClearAllCaches());
  expect(manager.GetStatistics().cache_size == 0, "the cache is empty again");
  expect_success(manager.LoadCacheFromFile("./jit_cache.bin"));
  expect(compilations_in_a_call() == 0, "the loaded cache has the kernel");

  std::FILE* damaged = std::fopen("./damaged.bin", "w");
  expect(damaged != nullptr && std::fputs("no cache", damaged) >= 0 && std::fclose(damaged) == 0, "a file is written");
  expect(manager.LoadCacheFromFile("./damaged.bin") == StatusCode::CACHE_CORRUPTED, "a damaged file is refused");
  std::printf("a damaged file gives: %s\n", GetLastErrorMessage().c_str());
}
