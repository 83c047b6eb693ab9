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

  /// This process's processor. If `arch` is not empty, it is a level such as "x86-64-v3" that limits the features.
  static Machine host(const std::string& arch = {});

  /// The highest such level that it has in full, or else "native".
  [[nodiscard]] std::string level() const;
  [[nodiscard]] bool has(std::string_view feature) const;
  [[nodiscard]] bool is_arm() const { return triple.starts_with("aarch64"); }
  [[nodiscard]] bool has_fma() const { return is_arm() || has("fma"); }
  [[nodiscard]] bool converts_float16() const { return is_arm() || has("f16c"); }
  [[nodiscard]] int vector_bytes() const;
  [[nodiscard]] int vector_registers() const { return is_arm() || has("avx512f") ? 32 : 16; }
  [[nodiscard]] int lanes(DType dtype) const { return vector_bytes() / static_cast<int>(bytes(dtype)); }
};

}  // namespace tw::llvm
