// Times the C++ operators on a GPU, and checks their results. See docs/cpp-jit.md.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <thread>

#include "harness.h"

namespace {

struct Section {
  std::string_view name;
  void (*run)();
};

constexpr auto kSections = std::to_array<Section>({
    {"start", jit_benchmark::time_start},
    {"calls", jit_benchmark::time_calls},
    {"half", jit_benchmark::time_half_products},
    {"float", jit_benchmark::time_float_products},
    {"types", jit_benchmark::time_other_products},
    {"operators", jit_benchmark::time_operators},
});

}  // namespace

int main(int count, char** words) {
  using namespace tilewright::jit;
  const std::vector<std::string_view> wanted(words + std::min(count, 2), words + count);
  const auto is_section = [](std::string_view name) { return std::ranges::count(kSections, name, &Section::name) > 0; };
  if (count < 2 || !std::ranges::all_of(wanted, is_section) || !UsesGpu()) {
    fmt::print(stderr, "usage, with a GPU: jit_benchmark CACHE_FOLDER [start|calls|half|float|types|operators]...\n");
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  GlobalJITConfig config;
  config.cache_dir = words[1];
  config.max_compilation_threads = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  for (const Section& section : kSections) {
    if (!wanted.empty() && std::ranges::count(wanted, section.name) == 0) continue;
    jit_benchmark::attempt(section.name, [&] {
      jit_benchmark::require(GlobalJITManager::Instance().SetGlobalConfig(config));
      fmt::print("\n{}, on {}\n", section.name, GetHardwareSpec().gpu_name);
      section.run();
    });
  }
  return jit_benchmark::count_failures() == 0 ? 0 : 1;
}
