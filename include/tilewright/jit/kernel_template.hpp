#pragma once

#include "jit/ijit_plugin.hpp"
#include "jit/jit_compiler.hpp"

namespace tilewright::jit {

/// Writes a CUDA kernel from a configuration. Only `GenerateKernelCode` is required. A wrapper passes the kernel each
/// input's address, then each output's, then the scalars of `PlanLaunch`; by default, for one input and one output:
///
///     __global__ void any_name(const float* input, float* output, long long count)
class IKernelTemplate {
 public:
  virtual ~IKernelTemplate() = default;

  virtual std::string GenerateKernelCode(const JITConfig& config) = 0;
  /// Empty for the one kernel in the code.
  virtual std::string GetKernelName() const { return {}; }
  /// For NVRTC. By default, the limit on registers.
  virtual std::vector<std::string> GetCompileOptions(const JITConfig& config) const;
  virtual bool ValidateConfig(const JITConfig& /*config*/) const { return true; }
  /// How messages describe it.
  virtual std::string GetTemplateType() const { return "kernel template"; }

  /// Checks one call's shapes, sizes its outputs, and says how to launch. By default all tensors must have one shape,
  /// which an empty output is given; there is a thread for each element, in blocks of `config.block_size`; and the one
  /// scalar is the count of elements.
  virtual StatusCode PlanLaunch(const JITConfig& config, const std::vector<Tensor<float>>& inputs,
                                std::vector<Tensor<float>>& outputs, KernelLaunch& launch,
                                std::vector<KernelArgument>& scalars) const;
};

/// The templates, by name. Any thread may use it.
class KernelTemplateManager {
 public:
  using Factory = std::function<std::unique_ptr<IKernelTemplate>()>;

  static KernelTemplateManager& Instance();

  /// Refuses an empty name, and one that is taken.
  StatusCode RegisterTemplate(const std::string& name, Factory factory);
  /// A new instance. Null if there is none, with the cause in `GetLastErrorMessage()`.
  std::unique_ptr<IKernelTemplate> CreateTemplate(const std::string& name) const;
  std::vector<std::string> GetTemplateNames() const;
  /// Validates the configuration, generates the code and compiles it.
  JITCompileResult CreateKernel(const std::string& name, const JITConfig& config,
                                const JITCompiler& compiler = {}) const;

 private:
  KernelTemplateManager() = default;
};

template <class Template>
struct KernelTemplateRegistrar {
  explicit KernelTemplateRegistrar(const std::string& name) {
    (void)KernelTemplateManager::Instance().RegisterTemplate(
        name, [] { return std::unique_ptr<IKernelTemplate>(new Template()); });
  }
};

}  // namespace tilewright::jit

/// At namespace scope: `REGISTER_KERNEL_TEMPLATE("my_kernel", MyTemplate);`
#define REGISTER_KERNEL_TEMPLATE(name, ...) \
  static const ::tilewright::jit::KernelTemplateRegistrar<__VA_ARGS__> TILEWRIGHT_JIT_REGISTRAR(__COUNTER__)(name)
