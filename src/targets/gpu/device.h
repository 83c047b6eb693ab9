#pragma once

#include <cstdint>

namespace tw::gpu {

constexpr int kWarp = 32;
constexpr int kWarpGroup = 128;

/// What lowering needs to know about a GPU.
struct Device {
  /// Compute capability, such as 90.
  int capability = 90;
  /// The most that one block may use.
  int64_t shared_bytes = 232448;
  int multiprocessors = 132;

  /// The usual figures for a compute capability.
  static Device of(int capability);
  /// The most that each of so many blocks may use, if all are to be resident on one multiprocessor.
  [[nodiscard]] int64_t shared_bytes_for(int blocks) const {
    constexpr int64_t kReservedForEachBlock = 1024;
    return (shared_bytes + kReservedForEachBlock) / blocks - kReservedForEachBlock;
  }
  /// wgmma, and with it the rest of the sm_90a path.
  [[nodiscard]] bool is_hopper() const { return capability == 90; }
  /// mma.sync with 32 bytes of K, and cp.async.
  [[nodiscard]] bool has_mma() const { return capability >= 80; }
};

}  // namespace tw::gpu
