#pragma once

#include <cstdint>
#include <type_traits>

// CUDA's own types are accepted too, with no need for its headers.
struct __half;
struct __nv_bfloat16;

namespace tilewright::jit {

enum class ElementType : std::uint8_t { Other, Int8, Int32, Half, BFloat16, Float, Double };

namespace detail {

/// Rounds to the nearest, and ties to even.
std::uint16_t EncodeNarrow(ElementType type, double value) noexcept;
float DecodeNarrow(ElementType type, std::uint16_t bits) noexcept;

/// A float of 16 bits. It only converts; arithmetic on it is done in float.
template <ElementType Type>
struct NarrowFloat {
  std::uint16_t bits = 0;

  NarrowFloat() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  NarrowFloat(double value) noexcept : bits(EncodeNarrow(Type, value)) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator float() const noexcept { return DecodeNarrow(Type, bits); }
};

template <class T, class... Options>
inline constexpr bool kIsOneOf = (std::is_same_v<T, Options> || ...);

}  // namespace detail

using Half = detail::NarrowFloat<ElementType::Half>;
using BFloat16 = detail::NarrowFloat<ElementType::BFloat16>;

template <class T>
constexpr ElementType ElementTypeOf() {
  if (std::is_same_v<T, std::int8_t>) return ElementType::Int8;
  if (std::is_same_v<T, std::int32_t>) return ElementType::Int32;
  if (detail::kIsOneOf<T, Half, ::__half>) return ElementType::Half;
  if (detail::kIsOneOf<T, BFloat16, ::__nv_bfloat16>) return ElementType::BFloat16;
  if (std::is_same_v<T, float>) return ElementType::Float;
  if (std::is_same_v<T, double>) return ElementType::Double;
  return ElementType::Other;
}

/// The elements of a product of tensors of `T`.
template <class T>
using ProductOf = std::conditional_t<std::is_same_v<T, std::int8_t>, std::int32_t, T>;

/// The type in which `T` is summed, which is also that of factors such as alpha.
template <class T>
using ScalarOf =
    std::conditional_t<ElementTypeOf<T>() == ElementType::Half || ElementTypeOf<T>() == ElementType::BFloat16, float,
                       ProductOf<T>>;

}  // namespace tilewright::jit
