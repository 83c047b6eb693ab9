#pragma once

#include <map>
#include <mutex>

#include "driver/variant.h"

namespace tw::driver {

/// A function, compiled for a target. It starts with the variant for the best conditions, and compiles another whenever
/// a call first fails to meet them in a new way. Any number of threads may use it at once.
class CompiledFunction {
 public:
  /// Requires: the function is at `Level::Tile`. With `Goal::Source` it may be read, but not launched.
  CompiledFunction(Function function, Target target, Settings settings, Goal goal = Goal::Executable);

  [[nodiscard]] const runtime::Signature& signature() const { return signature_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const Function& function() const { return function_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Variant& best() const { return best_; }
  /// Compiles it if no call has needed it yet. It lasts as long as this does.
  [[nodiscard]] const Variant& variant_for(const runtime::Conditions& conditions) const;

  /// Requires: the call is finished. `stream` is a `CUstream`, which only CUDA code uses.
  void launch(runtime::Call& call, void* stream) const;

  /// Each choice that the compiler made, for every variant so far.
  [[nodiscard]] std::string explain() const;

  // These lower the best variant again, so that other compiles do not pay for them.

  struct PassDump {
    std::string pass;
    std::string kernel;
    std::string text;
  };
  [[nodiscard]] std::vector<PassDump> dump_passes() const;
  /// Which thread holds each element of the fragments with that name.
  [[nodiscard]] std::string layout_picture(std::string_view fragment) const;

 private:
  struct LazyVariant {
    std::mutex compiling;
    std::optional<Variant> variant;
  };

  [[nodiscard]] Function assuming(const runtime::Conditions& conditions) const;
  [[nodiscard]] std::string describe(const runtime::Conditions& conditions, const Variant& variant) const;

  Function function_;
  Target target_;
  Settings settings_;
  runtime::Signature signature_;
  Variant best_;
  mutable std::mutex others_mutex_;
  mutable std::map<runtime::Conditions, LazyVariant> others_;
};

}  // namespace tw::driver
