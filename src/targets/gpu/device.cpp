#include "targets/gpu/device.h"

namespace tw::gpu {
namespace {

constexpr int64_t kKibibyte = 1024;

}  // namespace

Device Device::of(int capability) {
  const auto with = [&](int64_t kibibytes, int multiprocessors) {
    return Device{capability, kibibytes * kKibibyte, multiprocessors, kWarp, "sm_" + std::to_string(capability)};
  };
  if (capability < 80) return with(64, 40);
  if (capability == 80 || capability == 87) return with(163, 108);
  if (capability < 90 || capability >= 120) return with(99, 84);
  return with(227, 132);
}

Device Device::gfx942() {
  return {.capability = 0, .shared_bytes = 64 * kKibibyte, .multiprocessors = 304, .warp_size = 64, .name = "gfx942"};
}

Device Device::general() const {
  Device result = *this;
  result.capability = 0;
  return result;
}

}  // namespace tw::gpu
