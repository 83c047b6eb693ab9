#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace ascend_host {

enum class Type : uint8_t { I8, U8, I16, U16, I32, U32, I64, U64, Half, Bfloat16, Float, Other };

/// Converts between a number and its bits in a floating-point type, with ties to even.
uint64_t encode(Type type, double value);
double decode(Type type, uint64_t bits);

/// A call in the kernel's source.
struct Site {
  const char* function;
  const char* file;
  int line;

  static Site of(const char* function, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {function, file, line};
  }
};

}  // namespace ascend_host

/// The last parameter of every API function.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ASCEND_HOST_SITE(function) const ::ascend_host::Site& site = ::ascend_host::Site::of(#function)

struct half {
  uint16_t bits;

  half() = default;
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  half(T value)  // NOLINT(google-explicit-constructor)
      : bits(static_cast<uint16_t>(ascend_host::encode(ascend_host::Type::Half, static_cast<double>(value)))) {}
  operator float() const {  // NOLINT(google-explicit-constructor)
    return static_cast<float>(ascend_host::decode(ascend_host::Type::Half, bits));
  }
};

/// The scalar unit can only move these. ToFloat and ToBfloat16 convert them.
struct bfloat16_t {
  enum class Bits : uint16_t {} bits;
};

namespace ascend_host {

template <typename T, typename... Choices>
constexpr bool kOneOf = (std::is_same_v<T, Choices> || ...);

template <typename T>
constexpr Type type_of() {
  if constexpr (std::is_integral_v<T>) {
    const int width = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<Type>(2 * width + std::is_unsigned_v<T>);
  }
  return kOneOf<T, half>         ? Type::Half
         : kOneOf<T, bfloat16_t> ? Type::Bfloat16
         : kOneOf<T, float>      ? Type::Float
                                 : Type::Other;
}

template <typename T>
uint64_t bits_of(const T& value) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <typename T>
T from_bits(uint64_t bits) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

// The sets of types that the hardware's operations take.
template <typename T>
constexpr bool kHalfOrFloat = kOneOf<T, half, float>;
template <typename T>
constexpr bool kHalfFloatOrInt32 = kOneOf<T, half, float, int32_t>;
template <typename T>
constexpr bool kHalfFloatInt16OrInt32 = kOneOf<T, half, float, int16_t, int32_t>;
template <typename T>
constexpr bool kIntegerOf16Bits = kOneOf<T, int16_t, uint16_t>;
template <typename T>
constexpr bool kIntegerOf16Or32Bits = kOneOf<T, int16_t, uint16_t, int32_t, uint32_t>;
template <typename T>
constexpr bool kAnyOf16Or32Bits = kIntegerOf16Or32Bits<T> || kOneOf<T, half, bfloat16_t, float>;

}  // namespace ascend_host

namespace AscendC {

inline float ToFloat(const bfloat16_t& value) {
  return ascend_host::from_bits<float>(ascend_host::bits_of(value) << 16);
}

inline bfloat16_t ToBfloat16(const float& value) {
  return ascend_host::from_bits<bfloat16_t>(ascend_host::encode(ascend_host::Type::Bfloat16, value));
}

template <typename T, typename U>
U GetScalarBitcodeValue(T value) {
  return ascend_host::from_bits<U>(ascend_host::bits_of(value));
}

}  // namespace AscendC
