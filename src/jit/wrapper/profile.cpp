#include "jit/wrapper/profile.h"

#include <mutex>

#include "driver/measure/supply.h"
#include "driver/measure/timer.h"
#include "jit/operators/tensor_memory.h"
#include "runtime/cuda_driver.h"

namespace tw::jit {
namespace {

constexpr driver::Budget kProfileBudget{.warmup_milliseconds = 5, .timed_milliseconds = 25};

}  // namespace

void time_launches(DLDevice device, const std::function<void()>& launch, PerformanceProfile& profile) {
  // Two at once would spoil each other's timings. A plugin that is timed may ask for a profile itself.
  static std::recursive_mutex turn;
  const std::lock_guard lock(turn);
  if (device.device_type != kDLCUDA) {
    profile.kernel_time_ms = driver::quantile(driver::benchmark(launch, {}, kProfileBudget), 0.5);
    return;
  }
  std::vector<double> host_times;
  const auto timed_launch = [&] { host_times.push_back(driver::milliseconds_of(launch)); };
  profile.kernel_time_ms =
      driver::quantile(driver::benchmark(timed_launch, {.cuda_device = device.device_id}, kProfileBudget), 0.5);
  profile.launch_overhead_ms = driver::quantile(host_times, 0.5);
}

void time_problem(Problem problem, const std::function<void(const Problem&)>& launch, PerformanceProfile& profile) {
  std::optional<runtime::ContextScope> context;
  if (problem.device.device_type == kDLCUDA) context.emplace(runtime::primary_context(problem.device.device_id));
  const OperandTypes operands = operands_of(problem.key);
  std::vector<TensorBase> scratch;
  for (size_t index = 0; index < operands.count; ++index) {
    const OperandType& type = operands.types[index];
    const std::string data =
        driver::generate(type.dtype, {type.shape().begin(), type.shape().end()}, driver::Supply::Uniform, index).data;
    // An operand that was not aligned stays so, since that decides which code runs.
    const size_t offset = reinterpret_cast<uintptr_t>(problem.operands[index]) % runtime::Conditions::kAlignment;
    scratch.emplace_back(ElementType::Int8, 1, TensorBase::Shape{offset + data.size()});
    problem.operands[index] = static_cast<char*>(scratch.back().address()) + offset;
    copy_bytes(problem.device, problem.operands[index], data.data(), data.size());
  }
  time_launches(problem.device, [&] { launch(problem); }, profile);
}

void set_rates(const ProblemWork& work, PerformanceProfile& profile) {
  if (profile.kernel_time_ms <= 0) return;
  const double nanoseconds = profile.kernel_time_ms * 1e6;
  profile.gflops = work.operations / nanoseconds;
  profile.bandwidth_gb_s = work.bytes / nanoseconds;
}

}  // namespace tw::jit
