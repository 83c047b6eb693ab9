#include "targets/cuda/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <memory>
#include <optional>
#include <sstream>

#include "support/error.h"
#include "support/library.h"
#include "targets/gpu/toolkit.h"

namespace tw::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMissing =
    "CUDA code cannot be compiled without NVRTC 13: run `pip install 'nvidia-cuda-nvrtc==13.*'`, or set CUDA_HOME";

Library load_library(const std::vector<std::string>& toolkits) {
  const fs::path path = nvrtc_path(toolkits);
  // NVRTC opens its other half by bare name, which the loader finds outside its own path only if it is loaded already.
  for (const auto& entry : fs::directory_iterator(path.parent_path())) {
    if (!entry.path().filename().string().starts_with("libnvrtc-builtins.so.13.")) continue;
    const Library builtins(entry.path(), std::string(kMissing));
  }
  return {path, std::string(kMissing)};
}

struct Nvrtc {
  Library library;

  TW_IMPORT(library, nvrtcGetErrorString);
  TW_IMPORT(library, nvrtcCreateProgram);
  TW_IMPORT(library, nvrtcDestroyProgram);
  TW_IMPORT(library, nvrtcCompileProgram);
  TW_IMPORT(library, nvrtcGetProgramLogSize);
  TW_IMPORT(library, nvrtcGetProgramLog);
  TW_IMPORT(library, nvrtcGetCUBINSize);
  TW_IMPORT(library, nvrtcGetCUBIN);
  TW_IMPORT(library, nvrtcGetPTXSize);
  TW_IMPORT(library, nvrtcGetPTX);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) throw DeviceError(fmt::format("NVRTC failed: {}", nvrtcGetErrorString(result)));
  }

  /// One of a program's outputs, given the functions that measure and copy it.
  template <class Measure, class Copy>
  std::string fetch(nvrtcProgram program, Measure measure, Copy copy) const {
    size_t size = 0;
    check(measure(program, &size));
    std::string text(size, '\0');
    check(copy(program, text.data()));
    return text;
  }
};

/// nvcc's flags for host code, and for which functions device code may call. NVRTC has neither, and refuses them.
bool concerns_the_host(std::string_view flag) {
  constexpr std::string_view kFlags[] = {"-O0",
                                         "-O1",
                                         "-O2",
                                         "-O3",
                                         "--expt-relaxed-constexpr",
                                         "--expt-extended-lambda",
                                         "--extended-lambda",
                                         "-Wno-deprecated-declarations"};
  return std::ranges::find(kFlags, flag) != std::end(kFlags);
}

/// Programs bring flags that were written for nvcc, which also takes a list of ptxas options with commas.
void append_user_flags(const std::vector<std::string>& given, std::vector<std::string>& flags) {
  for (size_t index = 0; index < given.size(); ++index) {
    const std::string& flag = given[index];
    const size_t equals = flag.find('=');
    const std::string name = flag.substr(0, equals);
    const bool has_value = equals != std::string::npos || index + 1 < given.size();
    if (has_value && (name == "-Xptxas" || name == "--ptxas-options")) {
      std::istringstream list(equals == std::string::npos ? given[++index] : flag.substr(equals + 1));
      for (std::string option; std::getline(list, option, ',');) flags.push_back("--ptxas-options=" + option);
    } else if (!concerns_the_host(flag)) {
      flags.push_back(flag);
    }
  }
}

std::vector<std::string> flags_for(const NvrtcRequest& request) {
  // NVRTC's own cache would start the driver, and its hits have no report from ptxas.
  std::vector<std::string> flags = {"-arch=" + request.architecture, "-std=c++17", "--ptxas-options=-v", "--no-cache"};
  if (request.has_user_code) {
    flags.emplace_back("-default-device");
    for (const char* header : {"cuda_fp16.h", "cuda/std/cstdint"}) {
      if (const auto folder = gpu::find_in_toolkits(request.toolkits, header)) flags.push_back("-I" + folder->string());
    }
  }
  append_user_flags(request.flags, flags);
  return flags;
}

/// Sets `number` to the one that comes just before `words`, if the line has them.
void read_number_before(std::string_view line, std::string_view words, int& number) {
  const size_t end = line.find(words);
  if (end == std::string_view::npos || end == 0) return;
  const size_t start = line.rfind(' ', end - 1) + 1;
  std::from_chars(line.data() + start, line.data() + end, number);
}

std::optional<std::string_view> text_after(std::string_view line, std::string_view words) {
  const size_t start = line.find(words);
  return start == std::string_view::npos ? std::nullopt : std::optional(line.substr(start + words.size()));
}

}  // namespace

const std::string& nvrtc_path(const std::vector<std::string>& toolkits) {
  static const std::string path = [&]() -> std::string {
    constexpr const char* kName = "libnvrtc.so.13";
    if (const auto folder = gpu::find_in_toolkits(toolkits, kName)) return fs::absolute(*folder / kName);
    return fs::absolute(file_holding(Library(kName, std::string(kMissing)).find<void>("nvrtcVersion")));
  }();
  return path;
}

AssemblerReport parse_assembler_log(std::string_view log) {
  AssemblerReport report;
  // The properties of a kernel's callees follow its own.
  bool in_callee = false;
  while (!log.empty()) {
    const std::string_view line = log.substr(0, log.find('\n'));
    log.remove_prefix(std::min(line.size() + 1, log.size()));
    if (const auto name = text_after(line, "Compiling entry function '")) {
      report.kernels.push_back({.name = std::string(name->substr(0, name->find('\'')))});
      in_callee = false;
    } else if (const size_t code = line.find("(C75"); code != std::string_view::npos) {
      report.warnings.emplace_back(line.substr(code));
    } else if (const auto function = text_after(line, "Function properties for ")) {
      in_callee = report.kernels.empty() || *function != report.kernels.back().name;
    } else if (!report.kernels.empty() && !in_callee) {
      KernelReport& kernel = report.kernels.back();
      read_number_before(line, " registers", kernel.registers);
      read_number_before(line, " bytes stack frame", kernel.stack_bytes);
      read_number_before(line, " bytes spill stores", kernel.spill_store_bytes);
      read_number_before(line, " bytes spill loads", kernel.spill_load_bytes);
    }
  }
  return report;
}

Cubin compile_cubin(const std::string& source, const NvrtcRequest& request) {
  static const Nvrtc nvrtc{load_library(request.toolkits)};
  nvrtcProgram program = nullptr;
  nvrtc.check(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(&program, nvrtc.nvrtcDestroyProgram);

  const std::vector<std::string> flags = flags_for(request);
  std::vector<const char*> pointers(flags.size());
  std::ranges::transform(flags, pointers.begin(), &std::string::c_str);
  const nvrtcResult result = nvrtc.nvrtcCompileProgram(program, static_cast<int>(pointers.size()), pointers.data());
  std::string log = nvrtc.fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  std::erase(log, '\0');

  if (result == NVRTC_ERROR_INVALID_OPTION) refuse({}, "NVRTC refused the architecture or a flag:\n{}", log);
  if (result == NVRTC_ERROR_COMPILATION && (request.has_user_code || !request.flags.empty())) {
    refuse({}, "the CUDA compiler refused the kernel; check its imported source, extern calls and flags:\n{}", log);
  }
  if (result != NVRTC_SUCCESS) internal_error(fmt::format("{}:\n{}", nvrtc.nvrtcGetErrorString(result), log));
  if (request.architecture.starts_with("compute_"))
    return {nvrtc.fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)};
  std::string ptx = request.keeps_ptx ? nvrtc.fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX) : "";
  std::erase(ptx, '\0');
  return {nvrtc.fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), parse_assembler_log(log), std::move(ptx)};
}

}  // namespace tw::cuda
