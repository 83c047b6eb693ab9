#pragma once

#include "targets/cpu/passes.h"

// The fast lowerings of tile operations. Each gives nothing where the general one has to do.

namespace tw::cpu {

/// Global boxes that will be read soon.
struct Lookahead {
  std::vector<Region> regions;
  /// Whether they will be read at all.
  Expr wanted;
};

/// Prefetches one of `parts` about equal shares of the boxes.
Block prefetch_share(const Lookahead& lookahead, const Expr& part, int64_t parts);

/// A grid of micro-kernels, each of which keeps a small box of the result in vector registers for the whole sum.
/// They share the prefetching out among them, so that it overlaps the arithmetic.
std::optional<Block> lower_gemm(const Stmt& stmt, const Lookahead& lookahead, const Job& job);

/// Converts and transposes a matrix into the top left corner of the two-dimensional `destination`.
Block transpose(const Region& source, const Buffer& destination, const llvm::Machine& machine);

/// The place at a row and column of the region's last two dimensions.
Expr matrix_place(const Region& region, const Expr& row, const Expr& column, const Expr& mask = {});

}  // namespace tw::cpu
