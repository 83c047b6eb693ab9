#pragma once

#include "ir/function.h"
#include "te/automatic/hardware.h"
#include "te/tensor.h"

namespace tw::te {

/// A sum with its producers inlined and its consumers attached. Its expressions read only buffers that are in memory,
/// by unmasked loads; padding is a `Select`.
struct FusedSum {
  std::string name;
  Span span;
  /// All axes start at 0.
  std::vector<Axis> axes;
  std::vector<Axis> summed;
  /// Over both kinds of axes.
  Expr term;
  /// At each point of `axes`, `total` is the sum, in the term's type, and these run. Their places are unmasked.
  Var total;
  std::vector<Store> results;
};

/// If the term is a product that `T.gemm` can do, which its index expressions tell, appends kernels and any scratch for
/// it to `function`, and returns true. Batches, transposes and convolutions are all such products.
bool add_contraction(Function& function, const FusedSum& sum, const Hardware& hardware);

}  // namespace tw::te
