// Debug mode, the log, compile errors, and what the hardware offers.
#include "checks.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "jit/jit_wrapper.hpp"

int main() {
  GlobalJITConfig config;
  config.enable_debug = true;
  expect_success(GlobalJITManager::Instance().SetGlobalConfig(config));
  static std::string log;
  SetLogLevel(LogLevel::Info);
  SetLogSink([](LogLevel /*level*/, std::string_view message) { log.append(message).append("\n"); });

  const HardwareSpec hardware = GetHardwareSpec();
  std::printf("%s: compute capability %s, %s tensor cores\n", hardware.gpu_name.c_str(),
              hardware.GetComputeCapabilityString().c_str(), hardware.supports_tensor_core ? "with" : "without");

  const Tensor<float> input = random_matrix(96, 64);
  const Tensor<float> weight = random_matrix(64, 80);
  Tensor<float> output({96, 80});
  Gemm<float> gemm;
  gemm.SetWeight(weight);
  JITWrapper<Gemm<float>> jit_gemm(gemm);
  expect_success(jit_gemm.Forward(input, output));
  expect(jit_gemm.IsJITCompiled(), "the wrapper compiled a kernel: " + jit_gemm.GetLastError());
  expect_product(output, input, weight);
  SetLogSink({});
  expect(log.find("where tensors") != std::string::npos, "the log explains the compiler's choices");
  std::printf("%s", log.c_str());

  // With a named architecture, CUDA source compiles on any machine.
  const JITCompiler compiler("sm_90a");
  const JITCompileResult result = compiler.CompileKernel("__global__ void broken(float* x) { *x = typo; }", "broken");
  expect(result.status == StatusCode::COMPILATION_ERROR, "the source is refused: " + result.error_message);
  const std::vector<JITCompileError> errors = compiler.GetCompileErrors();
  expect(errors.size() == 1 && errors[0].error_message.find("typo") != std::string::npos, "the error is listed");
  for (const JITCompileError& error : errors) std::printf("compile error: %s\n", error.error_message.c_str());
}
