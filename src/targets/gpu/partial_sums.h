#pragma once

#include <functional>

#include "targets/gpu/plan.h"

// Tensor cores truncate as they accumulate. Where that matters, they sum a short stretch of K into a fragment of its
// own, which ordinary additions then add to the accumulator. If registers cannot hold the accumulator twice, its pieces
// take turns at that fragment.

namespace tw::gpu {

/// The most terms that tensor cores may sum by themselves, for float8 and for float32 that is split.
constexpr int64_t kFloat8Stretch = 128;
constexpr int64_t kSplitStretch = 64;

/// The K below which a product is slower, and its steps are better merged.
int64_t full_depth(const Lowering& lowering, const Gemm& gemm);

/// The float8 products whose sums may grow longer than a stretch, on a device that would cut them short.
Block long_float8_sums(const Lowering& lowering);

/// The 32-bit words of fragments to set aside for partial sums, before they are made.
int64_t partial_sum_words(const Lowering& lowering);

/// The product cut down to a box of M, N and K. It adds to its accumulator, and clears nothing.
Gemm part_of(const Gemm& gemm, const Shape& corner, const Shape& extents);

/// Adds `partial` to the region of a fragment.
Stmt add_partial_sum(const Buffer& partial, const Region& total, const Span& span);

/// One way to compute a product through partial sums.
struct Summation {
  /// The rows and columns of a piece of the accumulator.
  Shape piece;
  Block body;
};

/// Makes the statements that add the product of one piece to its accumulator.
using PieceSummer = std::function<Block(const Gemm& piece)>;

/// The shapes in which pieces keep the layout and the unit of the whole product, largest first. Empty if that runs
/// without tensor cores.
std::vector<Shape> piece_shapes(const Lowering& lowering, const Gemm& gemm, const Facts& facts);

Summation sum_in_pieces(const Gemm& gemm, const Shape& piece, const PieceSummer& summer, const Span& span);

/// Whether registers and shared memory suffice with `replacement` in the place of `product`.
bool has_room(const Lowering& lowering, const Stmt& product, const Block& replacement);

/// Puts the summation in the place of `product`.
void adopt(Lowering& lowering, const Stmt& product, const Facts& facts, const Summation& summation);

/// The products that `wanted` picks, each with what is known around it.
std::vector<std::pair<Stmt, Facts>> find_products(const Lowering& lowering,
                                                  const std::function<bool(const Stmt&)>& wanted);

}  // namespace tw::gpu
