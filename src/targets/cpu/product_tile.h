#pragma once

#include <cstdint>

#include "targets/llvm/machine.h"

// The tile that suits a matrix product on this CPU. The compiler and the kernel library share it.

namespace tw::cpu {

/// The second-level cache of one core.
int64_t cache_bytes();

struct ProductTile {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

struct ProductProblem {
  /// The whole product.
  ProductTile size;
  DType operand = DType::F32;
  /// B is contiguous along the sum.
  bool transpose_b = false;
  /// Independent products of this size, which the threads share too.
  int64_t batches = 1;
  /// Sizes that are not open to choice; zero for the others.
  ProductTile fixed;
};

/// Tiles cover the product with little to spare, keep a packed B in the cache, and give each thread as much work.
ProductTile choose_product_tile(const ProductProblem& problem, const llvm::Machine& machine);

}  // namespace tw::cpu
