#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// A layout says which element of a tile each register of each thread holds. The register number and the thread number
// are each read as a mixed-radix number, lowest digit first, and each digit moves along one axis of the tile.
//
// One warp's 16 x 8 tensor-core accumulator, with digits written (extent, axis, stride), is
//
//   registers: (2, column, 1) (2, row, 8)      threads: (4, column, 2) (8, row, 1)
//
// Thread 6 has digits 2 and 1, and register 3 has digits 1 and 1, so they hold row 1 + 8 and column 2 * 2 + 1.
// A thread digit with no axis replicates. Digits may reach past the shape; such positions hold nothing.

namespace tw {

constexpr int kReplicated = -1;

struct Digit {
  int64_t extent = 1;
  int axis = kReplicated;
  int64_t stride = 0;

  bool operator==(const Digit&) const = default;
};

using Digits = std::vector<Digit>;
using Shape = std::vector<int64_t>;

/// The number of values that the digits count through.
int64_t count(const Digits& digits);
/// Drops digits of extent 1 and merges neighbours that continue each other, so that equal maps compare equal.
Digits normalized(const Digits& digits);
/// Whether the lowest digits count as `prefix` does.
bool starts_with(const Digits& digits, const Digits& prefix);

struct Layout {
  Shape shape;
  Digits registers;
  Digits threads;

  bool operator==(const Layout&) const = default;

  [[nodiscard]] Shape element(int64_t thread, int64_t reg) const;
  /// How far the digits reach along an axis.
  [[nodiscard]] int64_t reach(int axis) const;
  [[nodiscard]] bool is_padded() const;
  /// How many threads hold each element.
  [[nodiscard]] int64_t replicas() const;
  [[nodiscard]] bool is_held_whole() const { return replicas() == count(threads); }
};

/// Sends `(x / from_stride) % extent` of one axis to another axis, scaled by `to_stride`. An extent of 0 has no limit.
struct Move {
  int from_axis = 0;
  int64_t from_stride = 1;
  int64_t extent = 0;
  int to_axis = 0;
  int64_t to_stride = 1;
};

/// The layout as seen through `moves`. Thread digits that no move takes replicate, and such register digits vanish.
/// Nothing if a move cuts a digit unevenly, or two moves take the same digit.
std::optional<Layout> moved(const Layout& layout, const std::vector<Move>& moves, const Shape& shape);

/// Adds and trims register digits until every element has exactly one position in each replica.
/// Nothing if the digits of an axis overlap or leave a gap that no digit fills.
std::optional<Layout> completed(const Layout& layout);

/// What is left when `axis` is reduced to extent 1.
Layout reduced(const Layout& layout, int axis);

std::string to_string(const Layout& layout);
/// A table of the thread and register that hold each element, for the top left corner of the last two axes.
std::string picture(const Layout& layout);

}  // namespace tw
