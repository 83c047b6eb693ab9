#include "driver/measure/limits.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "driver/measure/host_tensor.h"
#include "driver/measure/timer.h"
#include "runtime/cuda_device.h"
#include "runtime/cuda_driver.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "targets/llvm/toolchain.h"

namespace tw::driver {
namespace {

/// Operations for each multiprocessor and clock.
struct Throughput {
  int capability;
  int float32;
  /// On dense 16-bit operands. The rate doubles each time that their width halves.
  int tensor_cores;
};

constexpr auto kThroughputs = std::to_array<Throughput>({
    {75, 128, 1024},
    {80, 128, 2048},
    {86, 256, 1024},
    {89, 256, 1024},
    {90, 256, 4096},
    {100, 256, 8192},
});

Limits gpu_limits(int ordinal, std::optional<DType> products) {
  const runtime::CudaDriver& driver = runtime::cuda_driver();
  CUdevice handle = 0;
  driver.check(driver.cuDeviceGet(&handle, ordinal), "opening a device");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, handle), "reading a device's limits");
    return static_cast<double>(value);
  };
  // Clocks are in kHz, and memory moves data on both edges of its own.
  Limits limits{.bytes = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                         attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
  const runtime::CudaDevice device = runtime::query_cuda_device(ordinal);
  const auto* rates = std::ranges::find(kThroughputs, device.capability, &Throughput::capability);
  if (rates == kThroughputs.end() || products == DType::F64) return limits;
  const int each_clock = products ? rates->tensor_cores * 16 / std::max(bits(*products), 8) : rates->float32;
  limits.operations = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * device.multiprocessors * each_clock;
  return limits;
}

/// The best of many short runs is the one that other processes disturbed least.
double fastest_seconds(const std::function<void()>& run) {
  return quantile(benchmark(run, {}, {.timed_milliseconds = 150, .warmup_runs = 1}), 0) / 1e3;
}

/// A function `probe(steps, memory)` that advances `chains` vectors by a multiply-add at each step.
std::string multiply_add_loop(const llvm::Machine& machine, int chains) {
  const int lanes = machine.lanes(DType::F32);
  const std::string vector = fmt::format("<{} x float>", lanes);
  const std::string step = fmt::format("{} @llvm.fmuladd.v{}f32", vector, lanes);
  std::string before;
  std::string joins;
  std::string steps;
  std::string after;
  for (int chain = 0; chain < chains; ++chain) {
    before += fmt::format("%start{0} = load volatile {1}, ptr %memory, align 4\n", chain, vector);
    joins += fmt::format("%old{0} = phi {1} [%start{0}, %entry], [%new{0}, %loop]\n", chain, vector);
    steps += fmt::format("%new{0} = call {2}({1} %start0, {1} %start0, {1} %old{0})\n", chain, vector, step);
    after += fmt::format("store volatile {1} %new{0}, ptr %memory, align 4\n", chain, vector);
  }
  return fmt::format(
      "declare {0}({1}, {1}, {1})\n"
      "define void @probe(i64 %steps, ptr %memory) {{\nentry:\n{2}br label %loop\n"
      "loop:\n%count = phi i64 [%steps, %entry], [%left, %loop]\n{3}{4}%left = sub i64 %count, 1\n"
      "%done = icmp eq i64 %left, 0\nbr i1 %done, label %exit, label %loop\nexit:\n{5}ret void\n}}\n",
      step, vector, before, joins, steps, after);
}

double cpu_operations() {
  constexpr int64_t kSteps = 1 << 16;
  const llvm::Machine machine = llvm::Machine::host();
  // At least the units' number times their latency, and few enough to stay in registers.
  const int chains = machine.vector_registers() * 3 / 4;
  const llvm::Toolchain& toolchain = llvm::toolchain();
  const llvm::LoadedCode code =
      toolchain.load(toolchain.compile(multiply_add_loop(machine, chains), machine), {"probe"});
  const auto probe = reinterpret_cast<void (*)(int64_t, float*)>(code.addresses[0]);
  const int64_t calls = int64_t{8} * runtime::thread_count();
  const double seconds = fastest_seconds([&] {
    for_each_chunk(calls * kChunk, [&](int64_t, int64_t) {
      std::vector<float> zeros(machine.lanes(DType::F32));
      probe(kSteps, zeros.data());
    });
  });
  return static_cast<double>(calls * kSteps * chains * machine.lanes(DType::F32) * 2) / seconds;
}

double cpu_bytes() {
  constexpr int64_t kBytes = 128 << 20;
  const std::string source(kBytes, 'x');
  std::string copy(kBytes, 'y');
  const auto move = [&](int64_t first, int64_t last) { std::memcpy(&copy[first], &source[first], last - first); };
  return 2 * kBytes / fastest_seconds([&] { for_each_chunk(kBytes, move); });
}

}  // namespace

Limits limits_of(Target::Kind kind, int ordinal, std::optional<DType> products) {
  if (kind == Target::Kind::Cuda) return gpu_limits(ordinal, products);
  // Narrower floats are multiplied as float32.
  return {cpu_operations() / (products == DType::F64 ? 2 : 1), cpu_bytes()};
}

std::string device_name(Target::Kind kind, int ordinal) {
  if (kind == Target::Kind::Simulator) return "the simulator";
  if (kind == Target::Kind::Cpu)
    return fmt::format("{}, {} threads", llvm::Machine::host().cpu, runtime::thread_count());
  const runtime::CudaDevice device = runtime::query_cuda_device(ordinal);
  return fmt::format("{}, {} multiprocessors", device.name, device.multiprocessors);
}

}  // namespace tw::driver
