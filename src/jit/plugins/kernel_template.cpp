#include "jit/kernel_template.hpp"

#include "jit/plugins/compile_errors.h"
#include "jit/plugins/shapes.h"
#include "jit/plugins/template_plugin.h"

namespace tilewright::jit {
namespace {

JITCompileResult failed_template(StatusCode status) {
  JITCompileResult result{.status = status, .error_message = GetLastErrorMessage()};
  tw::jit::record_compile_error(result.error_message);
  return result;
}

JITCompileResult compile_template(IKernelTemplate& source, const JITConfig& config, const JITCompiler& compiler) {
  JITCompileResult result;
  const StatusCode status = tw::jit::guarded([&] {
    if (!source.ValidateConfig(config)) {
      tw::jit::fail(StatusCode::INVALID_ARGUMENT, "the {} refuses this configuration", source.GetTemplateType());
    }
    const std::string code = source.GenerateKernelCode(config);
    result = compiler.CompileKernel(code, source.GetKernelName(), source.GetCompileOptions(config));
  });
  return status == StatusCode::SUCCESS ? std::move(result) : failed_template(status);
}

class TemplatePlugin final : public IJITPlugin {
 public:
  explicit TemplatePlugin(std::unique_ptr<IKernelTemplate> source) : source_(std::move(source)) {}

  StatusCode Compile(const JITConfig& config) override {
    const JITCompileResult result = compile_template(*source_, config, {});
    config_ = config;
    kernel_ = result.kernel;
    return result.success ? result.status : Fail(result.status, result.error_message);
  }

  StatusCode Execute(const std::vector<Tensor<float>>& inputs, std::vector<Tensor<float>>& outputs) override {
    KernelLaunch launch;
    scalars_.clear();
    const StatusCode status = source_->PlanLaunch(config_, inputs, outputs, launch, scalars_);
    if (status != StatusCode::SUCCESS) return status;
    arguments_.assign(inputs.begin(), inputs.end());
    arguments_.insert(arguments_.end(), outputs.begin(), outputs.end());
    arguments_.insert(arguments_.end(), scalars_.begin(), scalars_.end());
    return kernel_.Launch(launch, arguments_);
  }

 private:
  std::unique_ptr<IKernelTemplate> source_;
  JITConfig config_;
  CudaKernel kernel_;
  // These keep their memory from call to call.
  std::vector<KernelArgument> scalars_;
  std::vector<KernelArgument> arguments_;
};

}  // namespace

std::vector<std::string> IKernelTemplate::GetCompileOptions(const JITConfig& config) const {
  if (config.max_registers == JITConfig().max_registers) return {};
  return {fmt::format("--maxrregcount={}", config.max_registers)};
}

StatusCode IKernelTemplate::PlanLaunch(const JITConfig& config, const std::vector<Tensor<float>>& inputs,
                                       std::vector<Tensor<float>>& outputs, KernelLaunch& launch,
                                       std::vector<KernelArgument>& scalars) const {
  return tw::jit::guarded([&] {
    if (outputs.empty()) tw::jit::fail(StatusCode::INVALID_ARGUMENT, "the default launch needs an output");
    if (config.block_size < 1) {
      tw::jit::fail(StatusCode::INVALID_ARGUMENT, "block_size must be positive, but is {}", config.block_size);
    }
    const Tensor<float>& first = inputs.empty() ? outputs[0] : inputs[0];
    const auto require_alike = [&](const Tensor<float>& tensor) {
      if (tensor.shape() == first.shape()) return;
      tw::jit::fail(StatusCode::SHAPE_MISMATCH,
                    "the default launch needs tensors of one shape, but got {} and {}; override PlanLaunch",
                    tw::jit::text_of_shape(first.shape()), tw::jit::text_of_shape(tensor.shape()));
    };
    for (const Tensor<float>& input : inputs) require_alike(input);
    for (const Tensor<float>& output : outputs) {
      if (!output.is_empty()) require_alike(output);
    }
    for (Tensor<float>& output : outputs) {
      if (output.shape() != first.shape()) output.resize(first.shape());
    }
    launch.threads = config.block_size;
    launch.blocks = (first.numel() + config.block_size - 1) / config.block_size;
    scalars.emplace_back(first.numel());
  });
}

KernelTemplateManager& KernelTemplateManager::Instance() {
  static KernelTemplateManager manager;
  return manager;
}

StatusCode KernelTemplateManager::RegisterTemplate(const std::string& name, Factory factory) {
  return tw::jit::kernel_templates().add(name, std::move(factory));
}

std::unique_ptr<IKernelTemplate> KernelTemplateManager::CreateTemplate(const std::string& name) const {
  std::unique_ptr<IKernelTemplate> created;
  tw::jit::guarded([&] {
    created = tw::jit::kernel_templates().create(name);
    if (created) return;
    tw::jit::fail(StatusCode::KERNEL_NOT_FOUND, "no kernel template is registered as '{}' ({})", name,
                  tw::jit::kernel_templates().listing());
  });
  return created;
}

std::vector<std::string> KernelTemplateManager::GetTemplateNames() const { return tw::jit::kernel_templates().names(); }

JITCompileResult KernelTemplateManager::CreateKernel(const std::string& name, const JITConfig& config,
                                                     const JITCompiler& compiler) const {
  const std::unique_ptr<IKernelTemplate> source = CreateTemplate(name);
  return source ? compile_template(*source, config, compiler) : failed_template(StatusCode::KERNEL_NOT_FOUND);
}

}  // namespace tilewright::jit

namespace tw::jit {

Registry<tilewright::jit::IKernelTemplate>& kernel_templates() {
  static Registry<tilewright::jit::IKernelTemplate> registry("kernel template");
  return registry;
}

std::unique_ptr<tilewright::jit::IJITPlugin> make_template_plugin(
    std::unique_ptr<tilewright::jit::IKernelTemplate> kernel_template) {
  return std::make_unique<tilewright::jit::TemplatePlugin>(std::move(kernel_template));
}

}  // namespace tw::jit
