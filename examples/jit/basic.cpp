// A wrapper is called as its operator is, and runs a kernel that is compiled for the sizes of the call.
#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"

int main() {
  const Tensor<float> input = random_matrix(96, 64);
  const Tensor<float> weight = random_matrix(64, 80);
  Tensor<float> output({96, 80});

  Gemm<float> gemm;
  gemm.SetWeight(weight);
  expect_success(gemm.Forward(input, output));
  expect_product(output, input, weight);

  JITWrapper<Gemm<float>> jit_gemm(gemm);
  jit_gemm.EnableJIT(true);
  output.zero();
  expect_success(jit_gemm.Forward(input, output));
  expect(jit_gemm.IsJITCompiled(), "the wrapper compiled a kernel: " + jit_gemm.GetLastError());
  expect_product(output, input, weight);

  Tensor<float> too_small({96, 8});
  expect(jit_gemm.Forward(input, too_small) == StatusCode::SHAPE_MISMATCH, "a wrong shape is refused");
  std::printf("a wrong shape gives: %s\n", jit_gemm.GetLastError().c_str());
}
