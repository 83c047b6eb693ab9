// Wrappers in a vector, called from several threads. Those that need the same kernel compile and tune it once.
#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"

int main() {
  constexpr int kCount = 8;
  std::vector<Gemm<float>> gemms(kCount);
  std::vector<Tensor<float>> inputs;
  std::vector<Tensor<float>> weights;
  std::vector<Tensor<float>> outputs;
  for (Gemm<float>& gemm : gemms) {
    inputs.push_back(random_matrix(96, 64));
    weights.push_back(random_matrix(64, 80));
    outputs.push_back(Tensor<float>({96, 80}));
    gemm.SetWeight(weights.back());
  }

  std::vector<JITWrapper<Gemm<float>>> jit_gemms;
  for (Gemm<float>& gemm : gemms) {
    jit_gemms.emplace_back(gemm);
    jit_gemms.back().EnableAutoTuning(true);
  }

#pragma omp parallel for num_threads(4)
  for (int i = 0; i < kCount; ++i) jit_gemms[i].Forward(inputs[i], outputs[i]);

  for (int i = 0; i < kCount; ++i) {
    expect(jit_gemms[i].GetLastError().empty(), "each call ran a compiled kernel: " + jit_gemms[i].GetLastError());
    expect_product(outputs[i], inputs[i], weights[i]);
    const PerformanceProfile profile = jit_gemms[i].GetPerformanceProfile();
    expect(profile.gflops > 0, "each wrapper has a profile");
    std::printf("wrapper %d: %.1f GFLOPS\n", i, profile.gflops);
  }
  expect(GlobalJITManager::Instance().GetStatistics().total_tunings <= 1, "one tuning serves them all");
}
