#pragma once

#include <cstdint>
#include <string>

namespace tw::gpu {

/// The lanes that NVIDIA's own instructions are defined over. General lowerings ask `Device::warp_size`.
constexpr int kWarp = 32;
constexpr int kWarpGroup = 128;

/// What lowering needs to know about a GPU.
struct Device {
  /// The compute capability, such as 90, whose instructions lowering may use; 0 for the general lowerings alone.
  int capability = 90;
  /// The most that one block may use.
  int64_t shared_bytes = 232448;
  int multiprocessors = 132;
  int warp_size = kWarp;
  /// For messages.
  std::string name = "sm_90";

  /// The usual figures for a compute capability.
  static Device of(int capability);
  /// AMD's MI300.
  static Device gfx942();
  /// The same GPU, for an emitter that has barriers, shuffles and atomics, but no other machine instruction.
  [[nodiscard]] Device general() const;
  [[nodiscard]] bool is_general() const { return capability == 0; }
  /// The most that each of so many blocks may use, if all are to be resident on one multiprocessor.
  [[nodiscard]] int64_t shared_bytes_for(int blocks) const {
    constexpr int64_t kReservedForEachBlock = 1024;
    return (shared_bytes + kReservedForEachBlock) / blocks - kReservedForEachBlock;
  }
  /// How many neighbouring lanes can shuffle in a block of so many threads; 1 if none can. A warp of 64 may be half
  /// full.
  [[nodiscard]] int shuffle_width(int64_t threads) const {
    return threads % warp_size == 0 ? warp_size : threads % kWarp == 0 ? kWarp : 1;
  }
  /// wgmma, and with it the rest of the sm_90a path.
  [[nodiscard]] bool is_hopper() const { return capability == 90; }
  /// mma.sync with 32 bytes of K, and cp.async.
  [[nodiscard]] bool has_mma() const { return capability >= 80; }
};

}  // namespace tw::gpu
