#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// The one timer, for the profiler, the tuner and the benchmarks. All times are in milliseconds.

namespace tw::driver {

/// How a run on a GPU is timed. The CPU's runs are timed by its clock, whichever is named.
enum class Backend : uint8_t {
  /// From an event before it to one after it.
  Event,
  /// The sum of the durations of its kernels, copies and fills, without the gaps between them.
  Cupti,
  /// It is captured as a graph, whose replays are timed by events, so that a slow host adds nothing.
  Graph,
};

struct TimerOptions {
  /// Nothing for the CPU.
  std::optional<int> cuda_device;
  /// The `CUstream` that the work goes to. `Backend::Graph` cannot use the default one.
  void* stream = nullptr;
  Backend backend = Backend::Event;
  /// Empty the L2 cache with words, not bytes.
  bool fast_flush = true;
  /// Where to look for CUPTI first.
  std::vector<std::string> cuda_toolkits;
};

struct Subject {
  std::function<void()> run;
  /// If set, comes before each run and is not timed.
  std::function<void()> prepare;
};

class Timer {
 public:
  virtual ~Timer() = default;
  /// The time of each run. On a GPU each starts with an empty L2 cache, and all have ended when this returns.
  virtual std::vector<double> measure(int64_t runs) = 0;
};

/// Use and destroy it on the thread that made it. Requires: the subject has run once, so it has nothing left to set up.
[[nodiscard]] std::unique_ptr<Timer> make_timer(Subject subject, const TimerOptions& options);

/// A positive count of runs overrides the time beside it.
struct Budget {
  static constexpr int64_t kMaxRuns = 1'000'000;

  double warmup_milliseconds = 25;
  double timed_milliseconds = 100;
  int64_t warmup_runs = 0;
  int64_t timed_runs = 0;
};

/// Runs `run` once, warms up, and gives the time of each timed run; there is at least one.
[[nodiscard]] std::vector<double> benchmark(const std::function<void()>& run, const TimerOptions& options,
                                            const Budget& budget);

/// Interpolates between neighbours. Requires: there is a sample. Refuses a `share` outside [0, 1].
[[nodiscard]] double quantile(std::vector<double> samples, double share);

/// By the host's clock.
double milliseconds_of(const std::function<void()>& work);

}  // namespace tw::driver
