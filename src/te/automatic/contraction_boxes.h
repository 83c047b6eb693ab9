#pragma once

#include "te/automatic/contraction_form.h"

// Products whose tiles of rows are boxes over several axes, such as some columns of some rows of some images. Shifted
// by a tap, such a tile is a box of the first factor's tensor, which TMA loads with its padding.

namespace tw::te {

/// A scratch tensor that a kernel must fill before the product: a stack of matrices, each element of which is `value`.
struct Gathering {
  Buffer tensor;
  FactorShape shape;
  Expr value;
};

struct BoxedContraction {
  /// Its rows are apart. Its first factor is an unmasked load, which stands for zero outside its tensor.
  Contraction form;
  /// Where channels are too few or too odd for TMA, all taps but the first are laid side by side in scratch.
  std::optional<Gathering> gathering;
};

/// Nothing unless the indices prove that tiles are boxes, and `joined`, the sum's usual form, gains from that.
std::optional<BoxedContraction> with_boxed_rows(const FusedSum& sum, const Contraction& joined);

/// Whether a tile may overhang the depth, because the first factor's tensor ends there too.
bool ends_with_its_tensor(const Contraction& form);

/// How many tiles of so many rows cover the form's rows.
int64_t count_boxes(const Contraction& form, int64_t rows);

/// Joins rows that are apart, so that each `rows` of them in turn are a box.
void join_rows_by_boxes(Contraction& form, int64_t rows);

}  // namespace tw::te
