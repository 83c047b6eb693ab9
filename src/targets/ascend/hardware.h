#pragma once

#include <cstdint>
#include <string>

#include "ir/buffer.h"

// The numbers of Atlas A2 and A3, which are one architecture.

namespace tw::ascend {

/// UB and L1 are addressed in blocks of this size.
constexpr int64_t kBlockBytes = 32;
/// What one repeat of a vector instruction covers.
constexpr int64_t kRepeatBytes = 256;
constexpr int64_t kMaxRepeats = 255;
/// An input fractal of the cube: 16 rows of one block.
constexpr int64_t kFractalRows = 16;
constexpr int64_t kFractalBytes = kFractalRows * kBlockBytes;
/// The ids that are ours to use for each pair of pipes.
constexpr int kEventIds = 6;

/// The AI cores of the largest part.
constexpr int64_t kMostCores = 24;

struct Device {
  /// "a2" or "a3".
  std::string part = "a2";
  /// AI cores, each of one cube core and `kVectorCores` vector cores. No launch uses more.
  int64_t cores = 20;
};

/// The bytes that tiles may take. UB's last 8 KiB are left to the API, which uses them as scratch.
constexpr int64_t capacity_of(Bank bank) {
  switch (bank) {
    case Bank::Unified:
      return 188160;
    case Bank::L1:
      return 524032;
    case Bank::L0C:
      return 131072;
    default:
      return 65536;
  }
}

/// Every tile of the bank starts on a multiple of this.
constexpr int64_t alignment_of(Bank bank) {
  if (bank == Bank::L0C) return 1024;
  return bank == Bank::L0A || bank == Bank::L0B ? kFractalBytes : kBlockBytes;
}

/// The functions that the scalar unit cannot compute.
constexpr bool needs_vector_unit(Op op) { return op == Op::Fma || op == Op::Fmod || (op >= Op::Exp && op <= Op::Tanh); }

}  // namespace tw::ascend
