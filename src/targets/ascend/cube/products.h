#pragma once

#include "targets/ascend/cube/fractals.h"

// From L1 through L0A and L0B into L0C. A factor is either operand: `depth` runs along the sum, and `width` along the
// result's rows for A and along its columns for B.

namespace tw::ascend {

struct Factor {
  /// Of a tile in L1, or, without `tile`, the flat storage in L0A or L0B that holds the factor already.
  Region region;
  const Fractals* tile = nullptr;
  /// The region's rows run along the depth.
  bool is_transposed = false;
};

struct Product {
  Factor a;
  Factor b;
  Region c;
  int64_t depth = 0;
  Expr clear;
  /// The steps that the innermost loop around the product has taken, or null.
  Expr step;
};

/// The elements of L0A or L0B that a factor takes.
int64_t factor_elements(DType dtype, int64_t width, int64_t depth);

/// Brings a whole factor from L1 into `target`, which is flat storage in L0A or L0B.
Block load_factor(const Factor& factor, const Region& target, const Span& span);
/// Cuts the depth into pieces that pass through L0A and L0B in turn, one loading while the other is multiplied.
Block multiply(const Product& product, const Fractals& sums, const Span& span);
/// L0C is written only by products, so this multiplies zeros.
Block zero_sums(const Region& region, const Fractals& sums, const Span& span);

}  // namespace tw::ascend
