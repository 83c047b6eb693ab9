#pragma once

#include <string>
#include <string_view>

#include "support/dtype.h"

namespace tw::llvm {

/// A processor, in LLVM's terms.
struct Machine {
  std::string triple;
  std::string cpu;
  /// Such as "+avx2,-avx512f".
  std::string features;

  /// `arch` is empty or "native" for this processor, a level such as "x86-64-v3", LLVM's name of an x86 processor,
  /// "aarch64", or "aarch64:" and the name of an Arm processor. Features may follow, as in "aarch64,+dotprod".
  static Machine named(const std::string& arch);
  /// The same, but it throws a `DeviceError` unless this processor can run that one's code.
  static Machine host(const std::string& arch = {});

  /// Why this processor cannot run its code; empty if it can.
  [[nodiscard]] std::string obstacle_to_running() const;
  /// The highest x86 level that it has in full, or "aarch64".
  [[nodiscard]] std::string level() const;
  /// Its instruction set is not this processor's.
  [[nodiscard]] bool is_foreign() const;
  [[nodiscard]] bool has(std::string_view feature) const {
    return (features + ",").find("+" + std::string(feature) + ",") != std::string::npos;
  }
  [[nodiscard]] bool is_arm() const { return triple.starts_with("aarch64"); }
  [[nodiscard]] bool is_nvptx() const { return triple.starts_with("nvptx"); }
  [[nodiscard]] bool is_amdgpu() const { return triple.starts_with("amdgcn"); }
  [[nodiscard]] bool is_gpu() const { return is_nvptx() || is_amdgpu(); }
  [[nodiscard]] bool has_fma() const { return is_gpu() || is_arm() || has("fma"); }
  [[nodiscard]] bool converts_float16() const { return is_gpu() || is_arm() || has("f16c"); }
  [[nodiscard]] int vector_bytes() const;
  [[nodiscard]] int vector_registers() const { return is_arm() || has("avx512f") ? 32 : 16; }
  [[nodiscard]] int lanes(DType dtype) const { return vector_bytes() / static_cast<int>(bytes(dtype)); }
};

/// The `arch` that LLVM's options -mtriple, -mcpu and -mattr describe. Any of them may be empty.
std::string arch_of_options(const std::string& triple, const std::string& cpu, const std::string& attributes);

}  // namespace tw::llvm
