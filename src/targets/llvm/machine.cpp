#include "targets/llvm/machine.h"

#include <algorithm>
#include <optional>
#include <sstream>
#include <vector>

#include "support/error.h"
#include "targets/llvm/toolchain.h"

namespace tw::llvm {
namespace {

#ifdef __aarch64__
constexpr bool kHostIsArm = true;
#else
constexpr bool kHostIsArm = false;
#endif

constexpr const char* kArm = "aarch64";
constexpr std::string_view kArmPrefix = "aarch64:";
constexpr const char* kArmTriple = "aarch64-unknown-linux-gnu";
constexpr const char* kX86Triple = "x86_64-pc-linux-gnu";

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

/// How the names start of the features whose instructions LLVM chooses by itself. The rest only tune code, or serve
/// operating systems.
constexpr std::string_view kInstructionSets[] = {
    "sse",  "ssse", "avx",      "amx",     "fma",  "f16c", "bmi", "lzcnt", "popcnt", "movbe",
    "gfni", "xop",  "tbm",      "adx",     "egpr", "ndd",  "lse", "rcpc",  "rdm",    "dotprod",
    "i8mm", "bf16", "fullfp16", "fp16fml", "sha3", "sve",  "sme", "mops",  "cssc"};

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) parts.push_back(part);
  return parts;
}

std::optional<Machine> x86_level(const std::string& name) {
  Machine machine{kX86Triple, name, ""};
  for (const InstructionLevel& level : x86_levels()) {
    for (const std::string_view feature : level.features) {
      machine.features += fmt::format("{}+{}", machine.features.empty() ? "" : ",", feature);
    }
    if (level.name == name) return machine;
  }
  return std::nullopt;
}

Machine with_implied_features(const Machine& machine) {
  Machine result = toolchain(machine).with_implied_features(machine);
  const std::string_view vectors = result.is_arm() ? "neon" : "sse2";
  if (!result.has(vectors) || !result.has(result.is_arm() ? "fp-armv8" : "64bit") || result.has("soft-float")) {
    refuse({}, "kernels need 64 bits, {} and floats in hardware, which '{}' with '{}' lacks", vectors, machine.cpu,
           machine.features);
  }
  return result;
}

const Machine& native() {
  // Linux tells LLVM few of an Arm processor's features, and its name gives the rest.
  static const Machine machine = kHostIsArm ? with_implied_features(toolchain().host()) : toolchain().host();
  return machine;
}

}  // namespace

Machine Machine::named(const std::string& arch) {
  const size_t comma = arch.find(',');
  const std::string base = arch.substr(0, comma);
  const std::string extras = comma == std::string::npos ? "" : arch.substr(comma + 1);
  Machine machine{kX86Triple, base, ""};
  if (base.empty() || base == "native") {
    machine = native();
  } else if (base == kArm || base.starts_with(kArmPrefix)) {
    machine = {kArmTriple, base == kArm ? "generic" : base.substr(kArmPrefix.size()), ""};
  } else if (kHostIsArm) {
    if (x86_level(base)) throw DeviceError(fmt::format("this CPU cannot run {} code, nor compile for it", base));
    machine.triple = kArmTriple;
  } else {
    machine = x86_level(base).value_or(machine);
  }
  if (extras.empty() && !machine.features.empty()) return machine;
  machine.features += machine.features.empty() || extras.empty() ? extras : "," + extras;
  return with_implied_features(machine);
}

Machine Machine::host(const std::string& arch) {
  Machine machine = named(arch);
  if (const std::string obstacle = machine.obstacle_to_running(); !obstacle.empty()) throw DeviceError(obstacle);
  return machine;
}

std::string Machine::obstacle_to_running() const {
  if (is_foreign()) return fmt::format("this CPU cannot run code for {}", triple);
  if (features == native().features) return "";
  for (const std::string& feature : split_at_commas(features)) {
    const std::string name = feature.substr(1);
    const auto starts_name = [&](std::string_view start) { return name.starts_with(start); };
    if (feature[0] == '+' && !native().has(name) && std::ranges::any_of(kInstructionSets, starts_name)) {
      return fmt::format("this CPU cannot run {} code: it lacks {}", cpu, name);
    }
  }
  return "";
}

bool Machine::is_foreign() const { return is_arm() != kHostIsArm; }

std::string Machine::level() const {
  if (is_arm()) return kArm;
  std::string_view best;
  for (const InstructionLevel& level : x86_levels()) {
    if (!std::ranges::all_of(level.features, [&](std::string_view feature) { return has(feature); })) break;
    best = level.name;
  }
  return std::string(best);
}

int Machine::vector_bytes() const {
  if (has("avx512f")) return 64;
  return has("avx") ? 32 : 16;
}

std::string arch_of_options(const std::string& triple, const std::string& cpu, const std::string& attributes) {
  const bool is_arm = triple.empty() ? kHostIsArm : triple.starts_with("aarch64-") || triple.starts_with("arm64-");
  const bool is_linux = triple.ends_with("-linux") || triple.ends_with("-linux-gnu");
  if (!triple.empty() && (!is_linux || (!is_arm && !triple.starts_with("x86_64-")))) {
    refuse({}, "there is no code generation for the triple '{}'; use x86_64-linux-gnu or aarch64-linux-gnu", triple);
  }
  if (cpu == "native" && is_arm != kHostIsArm) refuse({}, "-mcpu=native is this machine, which is no {}", triple);
  std::string arch = is_arm && cpu != "native" ? std::string(kArmPrefix) + cpu : cpu;
  if (cpu.empty() || cpu == "generic") arch = is_arm ? kArm : "x86-64";
  return attributes.empty() ? arch : arch + "," + attributes;
}

}  // namespace tw::llvm
