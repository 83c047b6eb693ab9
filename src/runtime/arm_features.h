#pragma once

#include <string_view>

namespace tw::runtime {

/// An optional instruction set of AArch64 that a kernel's code may use.
struct ArmFeature {
  /// LLVM's.
  std::string_view name;
  /// Linux reports it in this bit of `AT_HWCAP`, or from 64 on, of `AT_HWCAP2`.
  int bit;
};

inline constexpr ArmFeature kArmFeatures[] = {
    {"lse", 8},        {"fullfp16", 10},  {"rdm", 12},       {"rcpc", 15},      {"sha3", 17},
    {"dotprod", 20},   {"sve", 22},       {"fp16fml", 23},   {"rcpc-immo", 26}, {"sve2", 64 + 1},
    {"i8mm", 64 + 13}, {"bf16", 64 + 14}, {"cssc", 64 + 34}, {"mops", 64 + 43},
};

}  // namespace tw::runtime
