#pragma once

#include <cstring>

#include "ascend_host/vector.h"

// Values are computed as doubles, which hold every type but the 64-bit integers, and round once when they are stored.

namespace ascend_host {

constexpr bool is_integer(Type type) { return type < Type::Half; }
int bytes_of(Type type);

inline uint64_t load_bits(const uint8_t* bytes, int size) {
  uint64_t bits = 0;
  // Copies of a constant size need no call.
  if (size == 4) {
    std::memcpy(&bits, bytes, 4);
  } else if (size == 2) {
    std::memcpy(&bits, bytes, 2);
  } else {
    for (int i = 0; i < size; ++i) bits |= uint64_t{bytes[i]} << 8 * i;
  }
  return bits;
}

inline void store_bits(uint8_t* bytes, int size, uint64_t bits) {
  if (size == 4) {
    std::memcpy(bytes, &bits, 4);
  } else {
    for (int i = 0; i < size; ++i) bytes[i] = static_cast<uint8_t>(bits >> 8 * i);
  }
}

double load_number(Type type, const uint8_t* bytes);
/// Integers wrap.
void store_number(Type type, double value, uint8_t* bytes);
double rounded_to(Type type, double value);

/// Cast's conversion, in which integers saturate.
uint64_t convert(Type to, Type from, uint64_t bits, AscendC::RoundMode mode, float scale);
/// `old` is the destination's value.
double apply(Op op, Type type, double a, double b, double old);

}  // namespace ascend_host
