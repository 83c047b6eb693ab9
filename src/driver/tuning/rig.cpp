#include "driver/tuning/rig.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "driver/measure/cuda_tools.h"
#include "support/error.h"

namespace tw::driver {
namespace {

constexpr int64_t kFirstRuns = 3;
/// What an output holds before a candidate runs. In a float it is a NaN, so an element that is not written shows.
constexpr int kUnwritten = 0xff;

CUdeviceptr on_device(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

Measurement Measurement::timeout(double seconds) {
  return {.outcome = Outcome::Timeout, .detail = fmt::format("it was still running after {} s", seconds)};
}

Rig::Rig(Setup setup, Site site)
    : setup_(std::move(setup)),
      timer_{.backend = setup_.protocol.backend, .cuda_toolkits = std::move(site.cuda_toolkits)} {
  if (!site.cuda_device) return;
  CUstream stream = nullptr;
  cuda_tools().check(cuda_tools().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "making a stream");
  stream_.reset(stream, cuda_tools().cuStreamDestroy);
  timer_.cuda_device = site.cuda_device;
  timer_.stream = stream;
}

std::shared_ptr<void> Rig::allocate(int64_t bytes) const {
  if (stream_) return allocate_on_device(std::max<int64_t>(bytes, 1));
  static constexpr std::align_val_t kCacheLine{64};
  return {operator new(bytes, kCacheLine), [](void* memory) { operator delete(memory, kCacheLine); }};
}

void Rig::copy(void* to, const void* from, int64_t bytes) const {
  if (!stream_) return void(std::memcpy(to, from, bytes));
  const CudaTools& cuda = cuda_tools();
  cuda.check(cuda.cuMemcpyAsync(on_device(to), on_device(from), bytes, static_cast<CUstream>(timer_.stream)),
             "copying");
}

void Rig::wait() const {
  if (stream_) cuda_tools().wait();
}

uint64_t Rig::place(size_t parameter, const HostTensor& tensor, bool is_written) {
  Placed& placed = tensors_[parameter];
  const int64_t size = tensor.span_bytes();
  const bool is_output = setup_.arguments[parameter].kind == Argument::Kind::Output;
  if (!placed.memory || placed.layout.span_bytes() != size) {
    placed.memory = allocate(size);
    if (!is_output) copy(placed.memory.get(), tensor.data.data(), size);
  }
  placed.layout = {tensor.dtype, tensor.shape, tensor.strides};
  placed.is_written = is_written || is_output;
  if (is_output && stream_) {
    const auto stream = static_cast<CUstream>(timer_.stream);
    cuda_tools().check(cuda_tools().cuMemsetD8Async(on_device(placed.memory.get()), kUnwritten, size, stream),
                       "filling");
  } else if (is_output) {
    std::memset(placed.memory.get(), kUnwritten, size);
  } else if (is_written && !placed.original) {
    placed.original = allocate(size);
    copy(placed.original.get(), tensor.data.data(), size);
  }
  return reinterpret_cast<uint64_t>(placed.memory.get());
}

void Rig::restore() const {
  for (const auto& [parameter, placed] : tensors_) {
    if (placed.original) copy(placed.memory.get(), placed.original.get(), placed.layout.span_bytes());
  }
}

void Rig::fetch_results(Measurement& measurement) {
  Results results;
  for (const auto& [parameter, placed] : tensors_) {
    if (!placed.is_written) continue;
    HostTensor tensor = placed.layout;
    tensor.data.resize(tensor.span_bytes());
    copy(tensor.data.data(), placed.memory.get(), tensor.span_bytes());
    wait();
    results.push_back({parameter, std::move(tensor).packed()});
  }
  measurement.repeats_results = !results.empty() && results == last_results_;
  if (!measurement.repeats_results) measurement.results = last_results_ = std::move(results);
}

void Rig::time(const Subject& subject, double best, Measurement& measurement) const {
  const Protocol& protocol = setup_.protocol;
  const auto timer = make_timer(subject, timer_);
  // A quarter of the timeout each for the first runs, the warm-up and the timed runs.
  const double allowed = protocol.timeout_seconds * 1e3 / 4;
  const auto affordable = [&](int64_t runs, double cost) {
    return static_cast<int64_t>(std::fmin(static_cast<double>(runs), allowed / cost));
  };
  const int64_t first_runs = affordable(kFirstRuns, measurement.milliseconds);
  if (first_runs == 0) return;

  std::vector<double> times;
  const double cost = milliseconds_of([&] { times = timer->measure(first_runs); }) / static_cast<double>(first_runs);
  if (quantile(times, 0) > protocol.early_stop_factor * best) {
    measurement.outcome = Outcome::Stopped;
  } else if (const int64_t runs = affordable(protocol.timed_runs, cost); runs > 0) {
    timer->measure(affordable(std::max<int64_t>(protocol.warmup_runs - first_runs, 0), cost));
    times = timer->measure(runs);
  }
  measurement.milliseconds = quantile(times, 0.5);
}

Measurement Rig::measure(const runtime::Signature& signature, const runtime::Executable& executable, double best) {
  const int ordinal = timer_.cuda_device.value_or(0);
  runtime::Call placing(signature);
  give_arguments(placing, setup_.arguments, ordinal, [&](size_t parameter, const HostTensor& tensor) {
    const runtime::ParameterSpec& spec = signature.parameters[parameter];
    return place(parameter, tensor, spec.written || !spec.is_tensor);
  });

  // A call keeps what each launch allocates, so every run gets a new one, made before the clock starts.
  std::optional<runtime::Call> call;
  const Placer placed = [&](size_t parameter, const HostTensor&) {
    return reinterpret_cast<uint64_t>(tensors_.at(parameter).memory.get());
  };
  const Subject subject{
      .run = [&] { executable.launch(*call, timer_.stream); },
      .prepare =
          [&] {
            restore();
            give_arguments(call.emplace(signature), setup_.arguments, ordinal, placed);
          },
  };

  subject.prepare();
  Measurement measurement{.outcome = Outcome::Timed};
  measurement.milliseconds = milliseconds_of([&] {
    subject.run();
    wait();
  });
  if (setup_.protocol.checks) fetch_results(measurement);
  if (setup_.kind != Target::Kind::Simulator) time(subject, best, measurement);
  return measurement;
}

}  // namespace tw::driver
