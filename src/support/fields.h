#pragma once

#include <cstddef>
#include <tuple>

namespace tw {
namespace detail {

struct AnyField {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <class T, class... Fields>
constexpr size_t field_count() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return field_count<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

}  // namespace detail

/// References to all the fields of a plain structure, so that code which must see every one cannot miss a new one.
template <class T>
auto fields_of(const T& value) {
  constexpr size_t kCount = detail::field_count<T>();
  static_assert(kCount <= 16, "add a line below");
#define TW_FIELDS(count, ...)          \
  if constexpr (kCount == (count)) {   \
    const auto& [__VA_ARGS__] = value; \
    return std::tie(__VA_ARGS__);      \
  }
  if constexpr (kCount == 0) return std::tuple();
  TW_FIELDS(1, a)
  TW_FIELDS(2, a, b)
  TW_FIELDS(3, a, b, c)
  TW_FIELDS(4, a, b, c, d)
  TW_FIELDS(5, a, b, c, d, e)
  TW_FIELDS(6, a, b, c, d, e, f)
  TW_FIELDS(7, a, b, c, d, e, f, g)
  TW_FIELDS(8, a, b, c, d, e, f, g, h)
  TW_FIELDS(9, a, b, c, d, e, f, g, h, i)
  TW_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  TW_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  TW_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  TW_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  TW_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  TW_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  TW_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
#undef TW_FIELDS
}

}  // namespace tw
