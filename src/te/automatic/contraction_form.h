#pragma once

#include <array>
#include <optional>

#include "analysis/facts.h"
#include "ir/walk.h"
#include "te/automatic/contraction.h"
#include "transform/sweeps.h"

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
  /// The rows, then the columns. The columns hold the result's innermost axis, unless it is turned.
  std::array<Counter, 2> sides;
  bool is_turned = false;
  std::vector<Counter> taps;
  Counter depth;
  /// One for each side, of one type.
  std::array<Expr, 2> factors;
  DType accumulator = DType::F32;
  Var total;
  std::vector<Store> results;
  /// A factor whose side is all the pixels of a convolution's result, and which TMA is to load.
  struct Patches {
    size_t side = 0;
    /// The depth is the images' channels. Otherwise it is all the summed axes, which the lowering takes apart again.
    bool in_place = true;
  };
  std::optional<Patches> patches;
  /// Each thread gathers a whole row of the first factor, and the sum's steps are written out.
  bool has_thread_rows = false;

  [[nodiscard]] DType operand() const { return factors[0]->dtype; }
  [[nodiscard]] bool has_flat_patches() const { return patches && !patches->in_place; }
  /// The ranges of all the counters.
  [[nodiscard]] Facts facts() const;
};

/// Nothing unless the sum is such a product, and large enough to gain from tiles.
std::optional<Contraction> as_contraction(const FusedSum& sum, bool has_tma);

/// Substitutes in all the form's expressions, and simplifies them.
void replace(Contraction& form, const Substitution& values);

/// Where the second factor is stored in panels of columns, makes the panels the last axis of the batch.
void split_panels(Contraction& form);

/// Where a factor must be gathered by single elements, and each serves few results, gives its rows to threads. Scratch
/// would cost more than the product. The sum's indices become constants, and a warp's loads are consecutive.
void detect_thread_rows(Contraction& form);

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
void take_apart(const Expr& number, const std::vector<Counter>& counters, Substitution& values);

}  // namespace tw::te
