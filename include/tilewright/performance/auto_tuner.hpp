#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "jit/jit_config.hpp"
#include "util/status_code.hpp"

// Searches over settings of your own. Built-in operators and tensor expressions need none: `EnableAutoTuning` tunes
// them.

namespace tilewright::jit {

using TuningParameters = std::map<std::string, int>;

struct TuningTrial {
  TuningParameters parameters;
  /// The median, if there is no error.
  double time_ms = 0;
  std::string error_message;
};

struct TuningResult {
  /// A success if any combination ran.
  StatusCode status = StatusCode::NOT_INITIALIZED;
  TuningParameters best;
  double best_time_ms = 0;
  /// Empty if the choice came from the cache.
  std::vector<TuningTrial> trials;
};

/// Times each combination of its parameters' values, on the current device, and picks the fastest. Results are not
/// checked, and a step runs many times, so give it outputs that it may overwrite.
class AutoTuner {
 public:
  /// A combination for which a step fails or throws is passed over.
  using Step = std::function<StatusCode(const TuningParameters&)>;

  /// Replaces the values of a parameter that it has already.
  void AddParameter(const std::string& name, std::vector<int> values) { space_[name] = std::move(values); }
  /// About how long each combination is timed for.
  void SetTimePerTrial(double milliseconds) { milliseconds_ = milliseconds; }

  /// `prepare` comes once before each combination's runs, and is not timed. The choice is cached by the device, the
  /// parameters and `name`, which must so tell workloads apart; with an empty name it is not cached.
  TuningResult Tune(const std::string& name, const Step& benchmark, const Step& prepare = {}) const;

 private:
  std::map<std::string, std::vector<int>> space_;
  double milliseconds_ = 20;
};

/// Chooses a `JITConfig`.
class ConfigOptimizer {
 public:
  using Step = std::function<StatusCode(const JITConfig&)>;

  /// Sizes to try for matrices whose sides are about this long.
  static JITConfig Recommend(std::size_t matrix_size);
  /// Sets `config.block_size` and `config.tile_size` to the fastest pair from `config.block_sizes` and
  /// `config.tile_sizes`, as `AutoTuner::Tune` finds it. A failure leaves `config` as it was.
  static StatusCode Optimize(const std::string& name, JITConfig& config, const Step& benchmark,
                             const Step& prepare = {});
};

}  // namespace tilewright::jit
