#include "driver/target.h"

#include <charconv>
#include <optional>
#include <sstream>

#include "runtime/cuda_device.h"
#include "support/error.h"
#include "targets/ascend/hardware.h"
#include "targets/llvm/compile_gpu.h"
#include "targets/llvm/machine.h"

namespace tw::driver {
namespace {

using Attributes = std::map<std::string, std::string>;

/// NVRTC 13 compiles for nothing older.
constexpr int kOldestCapability = 75;

std::optional<std::string> take(Attributes& attributes, const std::string& key) {
  auto entry = attributes.extract(key);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

int parse_capability(const std::string& architecture) {
  constexpr std::string_view kPrefix = "sm_";
  int capability = 0;
  if (architecture.starts_with(kPrefix)) {
    const char* digits = architecture.c_str() + kPrefix.size();
    const std::string_view suffix =
        std::from_chars(digits, digits + architecture.size() - kPrefix.size(), capability).ptr;
    if (capability > 0 && (suffix.empty() || suffix == "a" || suffix == "f")) return capability;
  }
  refuse({}, "'{}' is not a CUDA architecture; name one such as sm_80 or sm_90a", architecture);
}

Target gpu_target(Target::Kind kind, const std::string& architecture) {
  const int capability = parse_capability(architecture);
  if (capability < kOldestCapability) {
    refuse({}, "sm_{} is too old: the oldest CUDA architecture that is supported is sm_{}", capability,
           kOldestCapability);
  }
  const gpu::Device device = gpu::Device::of(capability);
  return {kind, device.is_hopper() ? "sm_90a" : architecture, device};
}

Target current_gpu() {
  runtime::CudaDevice present;
  try {
    present = runtime::query_cuda_device(runtime::current_cuda_device());
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format(
        R"({}. Without a GPU, use target="cpu" or "sim", or name an architecture: {{"kind": "cuda", "arch": "sm_90a"}})",
        error.what()));
  }
  Target target = gpu_target(Target::Kind::Cuda, fmt::format("sm_{}", present.capability));
  target.device.shared_bytes = present.shared_bytes;
  target.device.multiprocessors = present.multiprocessors;
  return target;
}

Target simulator(Attributes& attributes) {
  const std::string architecture = take(attributes, "arch").value_or("sm_90a");
  const gpu::Device amd = gpu::Device::gfx942();
  Target target = architecture == amd.name ? Target{Target::Kind::Simulator, architecture, amd}
                                           : gpu_target(Target::Kind::Simulator, architecture);
  const std::string lowered = take(attributes, "lowered").value_or("true");
  target.lowered = lowered == "true" || lowered == "True";
  if (!target.lowered && lowered != "false" && lowered != "False") {
    refuse({}, "the target's 'lowered' must be true or false, but is '{}'", lowered);
  }
  return target;
}

Target cpu_target(Attributes& attributes) {
  const auto architecture = take(attributes, "arch");
  const auto triple = take(attributes, "mtriple");
  const auto cpu = take(attributes, "mcpu");
  const auto features = take(attributes, "mattr");
  if (!triple && !cpu && !features) return {Target::Kind::Cpu, architecture.value_or("")};
  if (architecture) refuse({}, "a CPU target takes either 'arch', or 'mtriple', 'mcpu' and 'mattr', but not both");
  return {Target::Kind::Cpu, llvm::arch_of_options(triple.value_or(""), cpu.value_or(""), features.value_or(""))};
}

/// The processor's name, by either spelling. A triple is accepted if it is the one that would be used anyway.
std::optional<std::string> take_processor(Attributes& attributes, const std::string& triple) {
  if (const auto given = take(attributes, "mtriple"); given && *given != triple) {
    refuse({}, "this target's triple is {}, not '{}'; leave 'mtriple' out", triple, *given);
  }
  const auto processor = take(attributes, "mcpu");
  return processor ? processor : take(attributes, "arch");
}

Target nvptx(Attributes& attributes) {
  const auto processor = take_processor(attributes, llvm::kNvptxTriple);
  Target target = processor ? gpu_target(Target::Kind::Cuda, *processor) : current_gpu();
  target.architecture = fmt::format("sm_{}", target.device.capability);
  target.device = target.device.general();
  return target;
}

Target rocm(Attributes& attributes) {
  const gpu::Device device = gpu::Device::gfx942();
  const std::string processor = take_processor(attributes, llvm::kAmdgpuTriple).value_or(device.name);
  if (processor != device.name)
    refuse({}, "the only AMD GPU that is supported is {}, not '{}'", device.name, processor);
  return {Target::Kind::Rocm, processor, device};
}

Target ascend_target(Attributes& attributes) {
  const ascend::Device usual;
  Target target{.kind = Target::Kind::Ascend, .architecture = take(attributes, "arch").value_or(usual.part)};
  if (target.architecture == "A2" || target.architecture == "A3") target.architecture[0] = 'a';
  if (target.architecture != "a2" && target.architecture != "a3") {
    refuse({}, "the Ascend parts that are supported are a2 and a3, not '{}'", target.architecture);
  }
  const std::string cores = take(attributes, "cores").value_or(std::to_string(usual.cores));
  const char* end = cores.data() + cores.size();
  if (std::from_chars(cores.data(), end, target.cores).ptr != end || target.cores < 1 ||
      target.cores > ascend::kMostCores) {
    refuse({}, "the target's 'cores' must be a whole number from 1 to {}, but is '{}'", ascend::kMostCores, cores);
  }
  return target;
}

/// Removes the attributes that it reads.
Target make_target(const std::string& kind, Attributes& attributes) {
  if (kind == "auto") return runtime::has_cuda_device() ? current_gpu() : Target{};
  if (kind == "cpu" || kind == "llvm" || kind == "c") return cpu_target(attributes);
  if (kind == "sim") return simulator(attributes);
  if (kind == "nvptx") return nvptx(attributes);
  if (kind == "rocm" || kind == "hip") return rocm(attributes);
  if (kind == "ascendc") return ascend_target(attributes);
  if (kind == "pto") refuse({}, "Tilewright does not emit PTO code; the target ascendc serves the same NPUs");
  if (kind != "cuda") refuse({}, "there is no target '{}'; use auto, cuda, cpu, sim, nvptx, rocm or ascendc", kind);
  const auto architecture = take(attributes, "arch");
  return architecture ? gpu_target(Target::Kind::Cuda, *architecture) : current_gpu();
}

}  // namespace

void Target::require_runtime() const {
  if (kind != Kind::Rocm) return;
  throw DeviceError(
      fmt::format("there is no runtime for AMD GPUs, so a rocm kernel can only be compiled. Take its code object with "
                  R"(get_kernel_binary(), or run it on the simulator with target="sim -arch={}")",
                  architecture));
}

void Target::require_native_runtime(std::string_view treated) const {
  require_runtime();
  if (kind != Kind::Ascend) return;
  throw DeviceError(fmt::format(
      "an ascendc kernel cannot be {}, since its calls only run on a model of the NPU. Take its source with "
      "get_kernel_source(), or build it with tilelang_add_ascendc_kernel in CMake",
      treated));
}

std::string_view Target::kind_name() const {
  constexpr std::string_view kNames[] = {"cuda", "cpu", "sim", "rocm", "ascendc"};
  return is_nvptx() ? "nvptx" : kNames[static_cast<int>(kind)];
}

std::string Target::to_string() const {
  std::string text(kind_name());
  if (!architecture.empty()) text += " -arch=" + architecture;
  if (kind == Kind::Ascend) text += fmt::format(" -cores={}", cores);
  if (!lowered) text += " -lowered=false";
  return text;
}

Target parse_target(Attributes attributes) {
  const auto kind = take(attributes, "kind");
  if (!kind) refuse({}, R"(a target needs a "kind", as in {{"kind": "cuda", "arch": "sm_90a"}})");
  Target target = make_target(*kind, attributes);
  if (!attributes.empty()) refuse({}, "the target '{}' has no attribute '{}'", *kind, attributes.begin()->first);
  return target;
}

Target parse_target(std::string_view text) {
  std::istringstream words{std::string(text)};
  Attributes attributes;
  words >> attributes["kind"];
  for (std::string word; words >> word;) {
    const size_t key = word.find_first_not_of('-');
    const size_t equals = word.find('=');
    if (key == 0 || equals == std::string::npos) {
      refuse({}, "the target '{}' has '{}', but an attribute is written as in -arch=sm_90a", text, word);
    }
    attributes[word.substr(key, equals - key)] = word.substr(equals + 1);
  }
  return parse_target(std::move(attributes));
}

}  // namespace tw::driver
