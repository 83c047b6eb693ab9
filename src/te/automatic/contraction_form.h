#pragma once

#include <array>
#include <optional>

#include "analysis/facts.h"
#include "ir/walk.h"
#include "te/automatic/contraction.h"

namespace tw::te {

/// An I32 variable that runs from 0 to `extent`.
struct Counter {
  Var var;
  Expr extent;
};

/// A sum as a batch of matrix products: for each point of `batch`, row and column, the sum over `taps` and `depth` of
/// one factor that ignores the column times one that ignores the row.
///
/// A 3x3 convolution of NHWC images has the pixels of all images as rows, the filters as columns, the input channels as
/// depth, and two taps. A 1x1 convolution has no taps, and reads and writes views in which the pixels are one axis.
struct Contraction {
  std::vector<Counter> batch;
  /// The rows, then the columns. The columns hold the result's innermost axis.
  std::array<Counter, 2> sides;
  /// If there are any, the rows are apart: expressions use these, of constant extents, in place of `sides[0]`.
  std::vector<Counter> row_axes;
  /// False for rows that only fill up a box.
  Expr is_row = boolean(true);
  std::vector<Counter> taps;
  Counter depth;
  /// One for each side, of one type.
  std::array<Expr, 2> factors;
  DType accumulator = DType::F32;
  Var total;
  std::vector<Store> results;

  [[nodiscard]] DType operand() const { return factors[0]->dtype; }
  /// The ranges of all the counters.
  [[nodiscard]] Facts facts() const;
};

/// Which axes become one counter.
enum class Joining : uint8_t {
  /// As many rows and summed axes as suit plain tiles.
  Usual,
  /// The rows stay apart, and the depth is the last summed axis alone.
  LastSummedAxis,
  /// The rows stay apart, and the depth is all summed axes but the first.
  AllButOneTap,
};

/// Nothing unless the sum is such a product, and large enough to gain from tiles.
std::optional<Contraction> as_contraction(const FusedSum& sum, Joining joining = Joining::Usual);

/// Substitutes in all the form's expressions, and simplifies them.
void replace(Contraction& form, const Substitution& values);

/// Where the second factor is stored in panels of columns, makes the panels the last axis of the batch.
void split_panels(Contraction& form);

/// The element at `place` where `condition` holds, and zero elsewhere.
struct PaddedRead {
  Expr place;
  Expr condition;
};
std::optional<PaddedRead> as_padded_read(const Expr& factor);
/// Whether the tensor's own bounds say all that the read's condition does.
bool pads_only_outside(const Contraction& form, const PaddedRead& read);

/// The one dimension of the place that `var` moves, if it moves it in steps of one.
std::optional<size_t> dimension_along(const Expr& place, const Var& var);

/// A factor as a stack of matrices.
struct FactorShape {
  /// The batch and the taps, as far as the factor uses them.
  std::vector<Counter> layers;
  /// Its side and the depth, in the order of its first read's dimensions.
  std::array<Counter, 2> matrix;
  bool is_depth_last = true;
};
FactorShape shape_of(const Contraction& form, size_t side);

/// Whether the rows of that matrix are made of aligned runs of 8 bytes in every tensor that the factor reads.
bool moves_as_vectors(const Contraction& form, size_t side);

Expr count_of(const std::vector<Counter>& counters);
/// Gives the counters the digits of `number`, the last one the lowest.
void take_apart(Expr number, const std::vector<Counter>& counters, Substitution& values);

}  // namespace tw::te
