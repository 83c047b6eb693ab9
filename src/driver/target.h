#pragma once

#include <map>
#include <string>
#include <string_view>

#include "runtime/signature.h"
#include "targets/gpu/device.h"

namespace tw::driver {

struct Target {
  /// `Cuda` is whatever the CUDA driver runs, so nvptx too.
  enum class Kind : uint8_t { Cuda, Cpu, Simulator, Rocm, Ascend };

  Kind kind = Kind::Cpu;
  /// Such as "sm_90a", "x86-64-v3" or "a2". Empty for all that this machine's CPU has.
  std::string architecture;
  /// For GPUs and the simulator.
  gpu::Device device;
  /// False to simulate the program as it was written.
  bool lowered = true;
  /// An NPU's AI cores.
  int64_t cores = 0;

  /// Where the tensors of its calls are. Nothing calls rocm code, but its plan is a GPU's.
  [[nodiscard]] runtime::Memory memory() const {
    return kind == Kind::Cuda || kind == Kind::Rocm ? runtime::Memory::Cuda : runtime::Memory::Host;
  }
  [[nodiscard]] bool is_nvptx() const { return kind == Kind::Cuda && device.is_general(); }
  /// Throws a `DeviceError` if its code can only be compiled.
  void require_runtime() const;
  /// The same, and also if calls only model the device, so that its code cannot be `treated`, such as "tuned".
  void require_native_runtime(std::string_view treated) const;
  /// "cuda", "nvptx", "rocm", "ascendc", "cpu" or "sim".
  [[nodiscard]] std::string_view kind_name() const;
  /// Such as "cuda -arch=sm_90a", which `parse_target` reads back.
  [[nodiscard]] std::string to_string() const;
};

/// Reads a kind and its attributes, such as "cuda -arch=sm_80". "auto" is CUDA where there is a device, else the CPU.
/// CUDA without an architecture means the current device, so it throws a `DeviceError` where there is none.
Target parse_target(std::string_view text);
/// The same, from "kind" and the attributes by name.
Target parse_target(std::map<std::string, std::string> attributes);

}  // namespace tw::driver
