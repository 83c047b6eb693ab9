#include "targets/gpu/device.h"

namespace tw::gpu {

Device Device::of(int capability) {
  constexpr int64_t kKibibyte = 1024;
  if (capability < 80) return {capability, 64 * kKibibyte, 40};
  if (capability == 80 || capability == 87) return {capability, 163 * kKibibyte, 108};
  if (capability < 90 || capability >= 120) return {capability, 99 * kKibibyte, 84};
  return {capability, 227 * kKibibyte, 132};
}

}  // namespace tw::gpu
