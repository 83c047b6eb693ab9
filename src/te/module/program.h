#pragma once

#include "driver/compiled_function.h"
#include "te/module/array.h"
#include "te/schedule/lower.h"

namespace tw::te {

/// A lowered schedule with extern stages, compiled: runs of kernels, with calls of registered functions between them.
class Program {
 public:
  Program(const LoweredSchedule& lowered, const driver::Target& target, const driver::Settings& settings);

  [[nodiscard]] const runtime::Signature& signature() const { return signature_; }
  /// That of all its kernels.
  [[nodiscard]] std::string source() const;
  /// Requires: the call is finished. `owner` keeps its tensors alive, since a registered function may keep them.
  void launch(runtime::Call& call, void* stream, const std::shared_ptr<void>& owner) const;

 private:
  struct Callback {
    std::string function;
    /// A tensor's index in `tensors_`, an integer of the call's slots, or a constant.
    std::vector<std::variant<size_t, runtime::Formula, double, std::string>> arguments;
  };
  using Step = std::variant<std::shared_ptr<driver::CompiledFunction>, Callback>;

  runtime::Signature signature_;
  /// The parameters, then the scratch tensors. Each run of kernels takes them all.
  std::vector<runtime::ParameterSpec> tensors_;
  std::vector<Step> steps_;
};

}  // namespace tw::te
