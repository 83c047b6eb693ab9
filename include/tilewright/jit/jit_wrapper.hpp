#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "data/tensor.hpp"
#include "jit/global_jit_manager.hpp"
#include "jit/hardware_spec.hpp"
#include "jit/ijit_plugin.hpp"
#include "jit/jit_compiler.hpp"
#include "jit/jit_config.hpp"
#include "jit/kernel_template.hpp"
#include "performance/auto_tuner.hpp"
#include "util/log.hpp"
#include "util/status_code.hpp"

namespace tilewright::jit {
namespace detail {

/// A call of an operator's own `Forward`. It borrows the closure.
class ForwardCall {
 public:
  template <class Closure>
  explicit ForwardCall(const Closure* closure)
      : closure_(closure), call_([](const void* erased) { return (*static_cast<const Closure*>(erased))(); }) {}

  StatusCode operator()() const { return call_(closure_); }

 private:
  const void* closure_;
  StatusCode (*call_)(const void*);
};

struct PluginArgument {
  const Tensor<float>* tensor;
  /// The operator takes it by a reference that is not constant.
  bool is_output;
};

/// Whether `Op::Forward` accepts a constant for the argument at `Position`.
template <class Op, std::size_t Position, class Indices, class = void>
struct OnlyReads : std::false_type {};
template <class Op, std::size_t Position, std::size_t... Index>
struct OnlyReads<Op, Position, std::index_sequence<Index...>,
                 std::void_t<decltype(std::declval<Op&>().Forward(
                     std::declval<std::conditional_t<Index == Position, const Tensor<float>&, Tensor<float>&>>()...))>>
    : std::true_type {};

}  // namespace detail

/// The part of `JITWrapper` that does not depend on the operator. Threads that share one wrapper take turns.
class JITWrapperBase {
 public:
  /// The source then answers `NOT_INITIALIZED`.
  JITWrapperBase(JITWrapperBase&& other) noexcept;
  JITWrapperBase& operator=(JITWrapperBase&& other) noexcept;

  /// On at first. While it is off, the operator runs as it does unwrapped.
  void EnableJIT(bool enable);
  /// Off at first. While it is on, the first call with new sizes times the candidates, on data of its own.
  void EnableAutoTuning(bool enable);
  /// A bad configuration changes nothing.
  StatusCode SetJITConfig(const JITConfig& config);
  JITConfig GetJITConfig() const;
  // These heed the configurations' switches too.
  bool IsJITEnabled() const;
  bool IsAutoTuningEnabled() const;

  /// Waits for the kernels for the latest call's sizes, and tries again where they failed to compile.
  StatusCode CompileJIT();
  /// Tunes for the latest call's sizes again, whatever choice is stored. Tuning must be on.
  StatusCode OptimizeJIT();
  /// Whether the latest call's sizes have compiled kernels, which the next such call would run.
  bool IsJITCompiled() const;
  /// False only after a move.
  bool IsJITInitialized() const { return state_ != nullptr; }
  /// Why the latest call failed, fell back to the operator's own kernel, or had nothing to compile. Otherwise empty.
  std::string GetLastError() const;

  /// Times the latest call's kernels now, on data of its own.
  PerformanceProfile GetPerformanceProfile() const;
  /// The bytes of code that the wrapper holds.
  std::size_t GetMemoryUsage() const;
  /// Lets go of its kernels. The wrapper can still be used.
  void Cleanup();

 protected:
  /// `plugin` is null for an operator that has none. `owner` is null for one that is borrowed.
  JITWrapperBase(const void* op, const std::type_info& type, const char* plugin, std::shared_ptr<const void> owner);
  ~JITWrapperBase();

  StatusCode Run(detail::ForwardCall forward, std::initializer_list<detail::PluginArgument> arguments = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Runs an operator with kernels that are compiled for the sizes of each call, and optionally tuned. It borrows a named
/// operator, which must outlive it and stay where it is, and owns one that is moved in.
template <class Op>
class JITWrapper : public JITWrapperBase {
 public:
  explicit JITWrapper(Op& op) : JITWrapper(&op, nullptr) {}
  explicit JITWrapper(Op&& op) : JITWrapper(std::make_shared<Op>(std::move(op)), Owned()) {}

  /// Takes what the operator's `Forward` takes. If no kernel can be compiled in time, the operator's own runs.
  template <class... Args>
  StatusCode Forward(Args&&... args) {
    const auto forward = [&]() -> StatusCode { return op_->Forward(std::forward<Args>(args)...); };
    if constexpr (kPlugin == nullptr) {
      return Run(detail::ForwardCall(&forward));
    } else {
      static_assert((std::is_same_v<std::decay_t<Args>, Tensor<float>> && ...),
                    "a plugin is given only Tensor<float> arguments; keep other values in the operator");
      return RunPlugin(detail::ForwardCall(&forward), std::index_sequence_for<Args...>(), args...);
    }
  }

  template <class... Args>
  StatusCode operator()(Args&&... args) {
    return Forward(std::forward<Args>(args)...);
  }

  Op& GetOriginalOperator() { return *op_; }
  const Op& GetOriginalOperator() const { return *op_; }

 private:
  struct Owned {};
  static constexpr const char* kPlugin = JITPluginFor<std::remove_const_t<Op>>::name;

  JITWrapper(const std::shared_ptr<Op>& op, Owned /*tag*/) : JITWrapper(op.get(), op) {}
  JITWrapper(Op* op, std::shared_ptr<const void> owner)
      : JITWrapperBase(op, typeid(Op), kPlugin, std::move(owner)), op_(op) {}

  template <std::size_t... Index, class... Tensors>
  StatusCode RunPlugin(detail::ForwardCall forward, std::index_sequence<Index...> /*indices*/,
                       const Tensors&... tensors) {
    return Run(forward, {{&tensors, !detail::OnlyReads<Op, Index, std::index_sequence<Index...>>::value}...});
  }

  Op* op_;
};

template <class Op>
JITWrapper<std::remove_reference_t<Op>> MakeJITWrapper(Op&& op) {
  return JITWrapper<std::remove_reference_t<Op>>(std::forward<Op>(op));
}

/// A bad configuration leaves the default one, with the cause in `GetLastError()` and in the log.
template <class Op>
JITWrapper<std::remove_reference_t<Op>> MakeJITWrapper(Op&& op, const JITConfig& config) {
  auto wrapper = MakeJITWrapper(std::forward<Op>(op));
  wrapper.SetJITConfig(config);
  return wrapper;
}

}  // namespace tilewright::jit
