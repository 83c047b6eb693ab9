#include "targets/llvm/machine.h"

#include <algorithm>
#include <vector>

#include "support/error.h"
#include "targets/llvm/toolchain.h"

namespace tw::llvm {
namespace {

struct InstructionLevel {
  std::string_view name;
  /// What it adds to the level before.
  std::vector<std::string_view> features;
};

const std::vector<InstructionLevel>& x86_levels() {
  static const std::vector<InstructionLevel> levels = {
      {"x86-64", {"sse2"}},
      {"x86-64-v2", {"cx16", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"}},
      {"x86-64-v3", {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}},
      {"x86-64-v4", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}},
  };
  return levels;
}

}  // namespace

Machine Machine::host(const std::string& arch) {
  Machine native = toolchain().host();
  if (arch.empty() || arch == "native") return native;
  Machine limited{native.triple, arch, ""};
  for (const InstructionLevel& level : x86_levels()) {
    for (const std::string_view feature : level.features) {
      limited.features += fmt::format("{}+{}", limited.features.empty() ? "" : ",", feature);
    }
    if (level.name != arch) continue;
    for (const std::string_view feature : level.features) {
      if (!native.has(feature)) {
        throw DeviceError(fmt::format("this CPU cannot run {} code: it lacks {}; leave 'arch' out", arch, feature));
      }
    }
    return limited;
  }
  refuse({}, "unknown CPU arch '{}'; use native, x86-64, x86-64-v2, x86-64-v3 or x86-64-v4", arch);
}

std::string Machine::level() const {
  std::string_view best = "native";
  for (const InstructionLevel& level : x86_levels()) {
    if (!std::ranges::all_of(level.features, [&](std::string_view feature) { return has(feature); })) break;
    best = level.name;
  }
  return std::string(best);
}

bool Machine::has(std::string_view feature) const {
  return (features + ",").find(fmt::format("+{},", feature)) != std::string::npos;
}

int Machine::vector_bytes() const {
  if (has("avx512f")) return 64;
  return has("avx") ? 32 : 16;
}

}  // namespace tw::llvm
