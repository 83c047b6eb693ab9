#include <fmt/core.h>

#include <algorithm>

#include "layout/layout.h"

namespace tw {
namespace {

constexpr int64_t kPictureRows = 32;
constexpr int64_t kPictureColumns = 16;

std::string to_string(const Digits& digits) {
  std::string text;
  for (const Digit& digit : digits) {
    text += digit.axis == kReplicated
                ? fmt::format(" ({} copies)", digit.extent)
                : fmt::format(" ({} along axis {} by {})", digit.extent, digit.axis, digit.stride);
  }
  return text.empty() ? " (1)" : text;
}

/// The lowest number whose digits match the element.
int64_t number_of(const Digits& digits, const Shape& element) {
  int64_t number = 0;
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    if (digit.axis != kReplicated) number += element[digit.axis] / digit.stride % digit.extent * weight;
    weight *= digit.extent;
  }
  return number;
}

}  // namespace

std::string to_string(const Layout& layout) {
  return fmt::format("registers{}, threads{}", to_string(layout.registers), to_string(layout.threads));
}

std::string picture(const Layout& layout) {
  const size_t rank = layout.shape.size();
  const int64_t rows = rank > 1 ? std::min(layout.shape[rank - 2], kPictureRows) : 1;
  const int64_t columns = rank > 0 ? std::min(layout.shape[rank - 1], kPictureColumns) : 1;
  std::string text = to_string(layout) + "\nEach cell is thread:register.\n    ";
  for (int64_t column = 0; column < columns; ++column) text += fmt::format("{:>8}", column);
  Shape element(rank);
  for (int64_t row = 0; row < rows; ++row) {
    text += fmt::format("\n{:>4}", row);
    for (int64_t column = 0; column < columns; ++column) {
      if (rank > 1) element[rank - 2] = row;
      if (rank > 0) element[rank - 1] = column;
      text += fmt::format(
          "{:>8}", fmt::format("{}:{}", number_of(layout.threads, element), number_of(layout.registers, element)));
    }
  }
  return text + "\n";
}

}  // namespace tw
