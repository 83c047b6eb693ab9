#pragma once

#include <optional>
#include <span>

#include "jit/failure.h"
#include "jit/jit_wrapper.hpp"
#include "jit/wrapper/settings.h"

namespace tw::jit {

using tilewright::jit::PerformanceProfile;
using tilewright::jit::detail::ForwardCall;
using tilewright::jit::detail::PluginArgument;

/// Throws a `Failure` unless the operator succeeds. A user's may fail and give no message.
inline void run_operator(ForwardCall forward) {
  const uint64_t earlier_errors = errors_reported();
  const StatusCode status = forward();
  if (status == StatusCode::SUCCESS) return;
  if (errors_reported() == earlier_errors) fail(status, "the operator's Forward gave {}", StatusCodeToString(status));
  throw Failure(status, tilewright::jit::GetLastErrorMessage());
}

/// What holds for one operator, by its wrapper's settings and the process's together.
struct Policy {
  JITConfig config;
  GlobalJITConfig global;
  bool compiles = false;
  bool tunes = false;
};

/// What a wrapper has been told.
struct WrapperSettings {
  bool compiles = true;
  bool tunes = false;
  std::optional<JITConfig> config;

  /// `name` is the operator's or the plugin's.
  [[nodiscard]] Policy policy_for(const std::string& name) const {
    Policy policy{config ? *config : operator_config(name), global_config()};
    policy.compiles = compiles && policy.config.enable_jit && policy.global.enable_jit;
    policy.tunes = policy.compiles && tunes && policy.global.enable_auto_tuning;
    return policy;
  }
};

/// How a wrapper runs its operator. One thread uses it at a time. Any method may throw.
class Route {
 public:
  virtual ~Route() = default;

  /// If something fell back, `trouble` gets the cause.
  virtual void run(ForwardCall forward, std::span<const PluginArgument> arguments, std::string& trouble) = 0;
  /// The wrapper's settings have changed.
  virtual void reconsider() = 0;

  // These are about the latest call.
  /// Under which its operator is configured. Empty if that is not known yet.
  [[nodiscard]] virtual std::string name() const = 0;
  virtual void compile() = 0;
  virtual void optimize() = 0;
  [[nodiscard]] virtual bool is_compiled() = 0;
  [[nodiscard]] virtual PerformanceProfile profile() = 0;

  [[nodiscard]] virtual size_t memory_usage() const = 0;
  virtual void release() = 0;
};

// `settings` and `op` are borrowed.

/// Runs the operator's `Forward`, with a kernel of its own for each problem that this comes to.
[[nodiscard]] std::unique_ptr<Route> make_specializer(const WrapperSettings& settings);
[[nodiscard]] std::unique_ptr<Route> make_plugin_route(const WrapperSettings& settings, std::string name,
                                                       const void* op, const std::type_info& type);

}  // namespace tw::jit
