#include <algorithm>
#include <utility>

#include "jit/dispatch.h"
#include "jit/failure.h"
#include "jit/wrapper/compile_queue.h"
#include "jit/wrapper/profile.h"
#include "jit/wrapper/route.h"
#include "jit/wrapper/statistics.h"

namespace tw::jit {
namespace {

using FloatTensor = tilewright::jit::Tensor<float>;
using tilewright::jit::GetLastErrorMessage;

class PluginRoute final : public Route {
 public:
  PluginRoute(const WrapperSettings& settings, std::string name, const void* op, const std::type_info& type)
      : settings_(settings), name_(std::move(name)), op_(op), type_(type) {}
  ~PluginRoute() override { release(); }

  void run(ForwardCall forward, std::span<const PluginArgument> arguments, std::string& trouble) override {
    follow();
    // The compile that was late has ended by now, so the plugin finds its kernel in the cache.
    const bool was_late = status_ == StatusCode::COMPILATION_TIMEOUT && !is_compiling();
    if (policy_.compiles && (!status_ || was_late)) prepare();
    has_run_ = is_ready() && execute(arguments);
    has_declined_ = is_ready() && !has_run_;
    if (has_run_) return;
    if (policy_.compiles) {
      trouble = trouble_;
      update_statistics([](JITStatistics& counts) { ++counts.total_fallbacks; });
    }
    run_operator(forward);
  }

  void reconsider() override { generation_ = 0; }
  [[nodiscard]] std::string name() const override { return name_; }

  void compile() override {
    follow();
    if (!policy_.compiles) fail(StatusCode::NOT_COMPILED, "JIT is switched off for {}", name_);
    if (!is_ready()) prepare();
    if (!is_ready()) throw Failure(*status_, trouble_);
  }

  void optimize() override {
    const PerformanceProfile latest = profile();
    compile();
    plugin_->Optimize(latest);
  }

  [[nodiscard]] bool is_compiled() override {
    follow();
    return is_ready() && !has_declined_ && plugin_->IsCompiled();
  }

  /// A plugin that does not measure itself is timed on zeros. Only it could know its count of operations.
  [[nodiscard]] PerformanceProfile profile() override {
    if (!has_run_) return {};
    PerformanceProfile profile = plugin_->GetPerformanceProfile();
    if (profile.kernel_name.empty()) profile.kernel_name = name_;
    if (profile.kernel_time_ms > 0) return profile;
    profile.memory_usage = 0;
    const auto zeros = [&](const std::vector<FloatTensor::Shape>& shapes) {
      std::vector<FloatTensor> tensors;
      for (const FloatTensor::Shape& shape : shapes) {
        tensors.emplace_back(shape).zero();
        profile.memory_usage += tensors.back().bytes();
      }
      return tensors;
    };
    const std::vector<FloatTensor> inputs = zeros(input_shapes_);
    std::vector<FloatTensor> outputs = zeros(output_shapes_);
    const auto launch = [&] {
      const StatusCode status = plugin_->Run(inputs, outputs);
      if (status != StatusCode::SUCCESS) throw Failure(status, GetLastErrorMessage());
    };
    time_launches(current_device(), launch, profile);
    set_rates({.bytes = static_cast<double>(profile.memory_usage)}, profile);
    return profile;
  }

  [[nodiscard]] size_t memory_usage() const override { return plugin_ ? plugin_->GetMemoryUsage() : 0; }

  void release() override {
    if (plugin_) plugin_->Release();
    plugin_.reset();
    status_.reset();
    has_run_ = false;
  }

 private:
  [[nodiscard]] bool is_ready() const { return status_ == StatusCode::SUCCESS; }

  void follow() {
    const uint64_t generation = settings_generation();
    if (generation == generation_) return;
    policy_ = settings_.policy_for(name_);
    generation_ = generation;
    status_.reset();
  }

  void prepare() {
    has_run_ = has_declined_ = false;
    if (!plugin_) plugin_ = tilewright::jit::PluginManager::Instance().CreatePlugin(name_);
    status_ = StatusCode::PLUGIN_NOT_FOUND;
    if (plugin_) {
      status_ = guarded([&] {
        plugin_->SetOperator(op_, type_);
        plugin_->EnableAutoTuning(policy_.tunes);
      });
    }
    if (is_ready()) status_ = plugin_->Prepare(policy_.config);
    if (!is_ready()) complain();
  }

  bool execute(std::span<const PluginArgument> arguments) {
    std::vector<FloatTensor> inputs;
    std::vector<FloatTensor*> homes;
    for (const auto& [tensor, is_output] : arguments) {
      if (is_output) {
        homes.push_back(const_cast<FloatTensor*>(tensor));
      } else {
        inputs.push_back(tensor->shape().empty() ? FloatTensor() : std::move(*tensor->view(0, tensor->shape())));
      }
    }
    // The outputs are lent whole, so that the plugin may resize them. Nothing throws until they are back.
    std::vector<FloatTensor> outputs(homes.size());
    for (size_t index = 0; index < homes.size(); ++index) outputs[index] = std::move(*homes[index]);
    const StatusCode status = plugin_->Run(inputs, outputs);
    for (size_t index = std::min(homes.size(), outputs.size()); index-- > 0;) *homes[index] = std::move(outputs[index]);
    if (status != StatusCode::SUCCESS) {
      complain();
      return false;
    }
    input_shapes_.resize(inputs.size());
    output_shapes_.resize(homes.size());
    std::ranges::transform(inputs, input_shapes_.begin(), &FloatTensor::shape);
    std::ranges::transform(homes, output_shapes_.begin(), &FloatTensor::shape);
    return true;
  }

  /// A cause that repeats is logged once.
  void complain() {
    const std::string trouble = GetLastErrorMessage() + "; the operator's own Forward runs instead";
    if (std::exchange(trouble_, trouble) != trouble) tilewright::jit::Log(tilewright::jit::LogLevel::Warning, trouble);
  }

  const WrapperSettings& settings_;
  std::string name_;
  const void* op_;
  const std::type_info& type_;

  uint64_t generation_ = 0;
  Policy policy_;
  std::unique_ptr<tilewright::jit::IJITPlugin> plugin_;
  /// Of preparing the plugin under `policy_`, once that has been tried.
  std::optional<StatusCode> status_;
  std::string trouble_;
  /// The plugin was ready for the latest call, but failed in it.
  bool has_declined_ = false;
  /// The plugin ran the latest call, with these shapes.
  bool has_run_ = false;
  std::vector<FloatTensor::Shape> input_shapes_;
  std::vector<FloatTensor::Shape> output_shapes_;
};

}  // namespace

std::unique_ptr<Route> make_plugin_route(const WrapperSettings& settings, std::string name, const void* op,
                                         const std::type_info& type) {
  return std::make_unique<PluginRoute>(settings, std::move(name), op, type);
}

}  // namespace tw::jit
