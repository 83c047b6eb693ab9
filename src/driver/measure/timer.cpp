#include "driver/measure/timer.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "driver/measure/cuda_tools.h"
#include "driver/measure/cupti.h"
#include "support/error.h"

namespace tw::driver {
namespace {

class HostTimer final : public Timer {
 public:
  explicit HostTimer(Subject subject) : subject_(std::move(subject)) {}

  std::vector<double> measure(int64_t runs) override {
    std::vector<double> times(runs);
    for (double& time : times) {
      if (subject_.prepare) subject_.prepare();
      time = milliseconds_of(subject_.run);
    }
    return times;
  }

 private:
  Subject subject_;
};

class DeviceTimer : public Timer {
 protected:
  DeviceTimer(Subject subject, const TimerOptions& options)
      : subject_(std::move(subject)),
        stream_(static_cast<CUstream>(options.stream)),
        scope_(runtime::primary_context(*options.cuda_device)),
        fast_flush_(options.fast_flush) {
    cuda_.wait();
  }

  /// Emptying the cache takes long enough to let the host get ahead of the device, which hides the cost of a launch.
  void prepare() const {
    if (subject_.prepare) subject_.prepare();
    const auto address = reinterpret_cast<CUdeviceptr>(flushed_.get());
    cuda_.check(fast_flush_ ? cuda_.cuMemsetD32Async(address, 0, kFlushBytes / 4, stream_)
                            : cuda_.cuMemsetD8Async(address, 0, kFlushBytes, stream_),
                "emptying the L2 cache");
  }

  const CudaTools& cuda_ = cuda_tools();
  Subject subject_;
  CUstream stream_;

 private:
  static constexpr int64_t kFlushBytes = 256 << 20;

  runtime::ContextScope scope_;
  bool fast_flush_;
  std::shared_ptr<void> flushed_ = allocate_on_device(kFlushBytes);
};

class EventTimer final : public DeviceTimer {
 public:
  EventTimer(Subject subject, const TimerOptions& options) : DeviceTimer(std::move(subject), options) {
    if (options.backend == Backend::Graph) capture();
  }

  std::vector<double> measure(int64_t runs) override {
    std::vector<double> times;
    while (std::ssize(times) < runs) {
      const int64_t batch = std::min(runs - std::ssize(times), kRunsBetweenWaits);
      while (std::ssize(events_) < 2 * batch) add_event();
      for (int64_t run = 0; run < batch; ++run) {
        prepare();
        record(2 * run);
        graph_ ? cuda_.check(cuda_.cuGraphLaunch(graph_.get(), stream_), "replaying a graph") : subject_.run();
        record(2 * run + 1);
      }
      cuda_.wait();
      for (int64_t run = 0; run < batch; ++run) {
        float time = 0;
        cuda_.check(cuda_.cuEventElapsedTime(&time, events_[2 * run].get(), events_[2 * run + 1].get()), "timing");
        times.push_back(time);
      }
    }
    return times;
  }

 private:
  static constexpr int64_t kRunsBetweenWaits = 256;

  void add_event() {
    CUevent event = nullptr;
    cuda_.check(cuda_.cuEventCreate(&event, CU_EVENT_DEFAULT), "making an event");
    events_.emplace_back(event, cuda_.cuEventDestroy);
  }

  void record(int64_t event) const { cuda_.check(cuda_.cuEventRecord(events_[event].get(), stream_), "timing"); }

  void capture() {
    if (stream_ == nullptr) {
      throw DeviceError(R"(backend="cudagraph" needs work that follows the current stream of PyTorch or CuPy)");
    }
    const CudaOwner<CUgraph> captured = capture_graph(stream_, [&] { subject_.run(); });

    size_t nodes = 0;
    cuda_.check(cuda_.cuGraphGetNodes(captured.get(), nullptr, &nodes), "reading a graph");
    if (nodes == 0) throw DeviceError("the function put no work in the current stream, so there is no graph to time");
    CUgraphExec graph = nullptr;
    cuda_.check(cuda_.cuGraphInstantiateWithFlags(&graph, captured.get(), 0), "preparing a graph");
    graph_.reset(graph);
  }

  std::vector<CudaOwner<CUevent>> events_;
  CudaOwner<CUgraphExec> graph_{nullptr, cuda_.cuGraphExecDestroy};
};

class CuptiTimer final : public DeviceTimer {
 public:
  CuptiTimer(Subject subject, const TimerOptions& options)
      : DeviceTimer(std::move(subject), options), activity_(options.cuda_toolkits) {}

  std::vector<double> measure(int64_t runs) override {
    std::vector<double> times(runs);
    for (double& time : times) {
      prepare();
      cuda_.wait();
      activity_.take_milliseconds();
      subject_.run();
      cuda_.wait();
      time = activity_.take_milliseconds();
      if (time == 0) throw DeviceError(R"(CUPTI saw no work on the GPU; time the host's work with target="cpu")");
    }
    return times;
  }

 private:
  DeviceActivity activity_;
};

void check_budget(const Budget& budget) {
  if (!(budget.warmup_milliseconds >= 0 && budget.timed_milliseconds >= 0)) {
    throw ArgumentError(fmt::format("warmup and rep are milliseconds, so at least 0, but are {} and {}",
                                    budget.warmup_milliseconds, budget.timed_milliseconds));
  }
  for (const int64_t runs : {budget.warmup_runs, budget.timed_runs}) {
    if (runs >= 0 && runs <= Budget::kMaxRuns) continue;
    throw ArgumentError(fmt::format("a count of runs must be from 0 to {}, but is {}", Budget::kMaxRuns, runs));
  }
}

}  // namespace

std::unique_ptr<Timer> make_timer(Subject subject, const TimerOptions& options) {
  if (!options.cuda_device) return std::make_unique<HostTimer>(std::move(subject));
  if (options.backend == Backend::Cupti) return std::make_unique<CuptiTimer>(std::move(subject), options);
  return std::make_unique<EventTimer>(std::move(subject), options);
}

std::vector<double> benchmark(const std::function<void()>& run, const TimerOptions& options, const Budget& budget) {
  check_budget(budget);
  run();
  const auto timer = make_timer({run}, options);

  // What a run costs the budget includes the emptying of the cache.
  double cost = 0;
  if (budget.warmup_runs == 0 || budget.timed_runs == 0) {
    constexpr int kSamples = 5;
    cost = milliseconds_of([&] { timer->measure(1); });
    if (cost * kSamples < budget.timed_milliseconds)
      cost = milliseconds_of([&] { timer->measure(kSamples); }) / kSamples;
  }
  const auto count = [&](int64_t runs, double milliseconds) {
    return runs > 0 ? runs : static_cast<int64_t>(std::fmin(milliseconds / cost, Budget::kMaxRuns));
  };
  timer->measure(count(budget.warmup_runs, budget.warmup_milliseconds));
  return timer->measure(std::max<int64_t>(count(budget.timed_runs, budget.timed_milliseconds), 1));
}

double quantile(std::vector<double> samples, double share) {
  if (!(share >= 0 && share <= 1)) throw ArgumentError(fmt::format("a quantile is from 0 to 1, but got {}", share));
  ensure(!samples.empty(), "a quantile needs a sample");
  std::ranges::sort(samples);
  const double position = share * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)], position - std::floor(position));
}

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace tw::driver
