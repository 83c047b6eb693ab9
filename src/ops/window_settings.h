#pragma once

#include <algorithm>
#include <array>

#include "ops/shapes.h"
#include "ops/windows.h"

// How the operators of windows.h read their layouts and their lists of numbers.

namespace tw::ops {

/// Where a tensor has each of four dimensions, whose usual order is `letters`.
class Order {
 public:
  Order(std::string_view op, const Tensor& tensor, const std::string& layout, std::string_view letters) {
    if (!std::ranges::is_permutation(layout, letters)) {
      reject(op, "the layout '{}' must be an order of the letters {}", layout, letters);
    }
    require_rank(op, tensor, letters.size());
    for (size_t d = 0; d < places_.size(); ++d) places_[d] = layout.find(letters[d]);
  }

  template <class Item = Expr>
  [[nodiscard]] std::vector<Item> stored(const std::array<Item, 4>& usual) const {
    std::vector<Item> items(usual.size());
    for (size_t d = 0; d < usual.size(); ++d) items[places_[d]] = usual[d];
    return items;
  }
  [[nodiscard]] std::array<Expr, 4> usual(const std::vector<Expr>& stored) const {
    return {stored[places_[0]], stored[places_[1]], stored[places_[2]], stored[places_[3]]};
  }
  /// The height and the width.
  [[nodiscard]] std::vector<int64_t> plane() const {
    return {static_cast<int64_t>(places_[2]), static_cast<int64_t>(places_[3])};
  }

 private:
  std::array<size_t, 4> places_{};
};

/// Item `index` of a list that repeats to fill `length` items.
inline int64_t attribute(std::string_view op, std::string_view what, const std::vector<int64_t>& values, size_t index,
                         int64_t least, size_t length = 2) {
  if (values.empty() || length % values.size() != 0) {
    reject(op, "{} must have {} values, but has {}", what, length == 2 ? "1 or 2" : "1, 2 or 4", values.size());
  }
  const int64_t value = values[index % values.size()];
  if (value < least || value > kMaxWindowMeasure) {
    reject(op, "{} must be from {} to {}, but has {}", what, least, kMaxWindowMeasure, value);
  }
  return value;
}

inline int64_t fixed_size(std::string_view op, const Tensor& tensor, const Expr& size) {
  const int64_t number = as_int(size).value_or(0);
  if (number < 1) reject(op, "the height and width of {} must be positive constants", describe(tensor));
  return number;
}

}  // namespace tw::ops
