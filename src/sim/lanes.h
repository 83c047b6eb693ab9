#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "ir/op.h"

namespace tw::sim {

constexpr int kLanes = 32;
using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }
constexpr int first_lane(LaneMask mask) { return std::countr_zero(mask); }

template <class Visitor>
void for_each_lane(LaneMask mask, const Visitor& visitor) {
  for (; mask != 0; mask &= mask - 1) visitor(first_lane(mask));
}

/// Numbers the buffer whose unwritten contents an undefined value came from. Zero stands for a defined value.
using Origin = uint8_t;
constexpr Origin kUnknownOrigin = 63;

/// The bits of one value. Unlike a `Scalar`'s, those of a signed integer are sign-extended.
struct Element {
  uint64_t bits = 0;
  Origin undefined = 0;
};

/// One value for each thread of a warp.
struct Lanes {
  std::array<uint64_t, kLanes> bits{};
  LaneMask undefined = 0;
  /// Of one of the undefined lanes.
  Origin origin = kUnknownOrigin;

  [[nodiscard]] int64_t integer(int lane) const { return static_cast<int64_t>(bits[lane]); }
  [[nodiscard]] Element get(int lane) const {
    return {bits[lane], (undefined & lane_bit(lane)) != 0 ? origin : Origin{0}};
  }
  void set(int lane, Element element) {
    bits[lane] = element.bits;
    undefined &= ~lane_bit(lane);
    if (element.undefined == 0) return;
    undefined |= lane_bit(lane);
    origin = element.undefined;
  }
  /// Whether these lanes, at least one, hold the same defined value.
  [[nodiscard]] bool agree(LaneMask lanes) const {
    uint64_t differences = undefined & lanes;
    const uint64_t first = bits[first_lane(lanes)];
    for_each_lane(lanes, [&](int lane) { differences |= bits[lane] ^ first; });
    return differences == 0;
  }
  [[nodiscard]] LaneMask nonzero() const {
    LaneMask mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= static_cast<LaneMask>(bits[lane] != 0) << lane;
    return mask;
  }
};

/// How a type's values sit in 64 bits.
struct Format {
  explicit Format(DType type = DType::I32)
      : dtype(type),
        width(tw::bits(type)),
        mask(~uint64_t{0} >> (64 - width)),
        sign(is_signed_integer(type) ? uint64_t{1} << (width - 1) : 0),
        whole(!is_float(type)) {}

  [[nodiscard]] uint64_t wrap(uint64_t bits) const { return ((bits & mask) ^ sign) - sign; }
  [[nodiscard]] Scalar scalar(uint64_t bits) const { return {dtype, bits & mask}; }

  DType dtype;
  int width;
  uint64_t mask;
  uint64_t sign;
  /// An integer or Bool.
  bool whole;
};

}  // namespace tw::sim
