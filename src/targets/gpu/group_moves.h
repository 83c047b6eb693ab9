#pragma once

#include "targets/gpu/plan.h"

// Instructions that move several of a thread's elements at once.

namespace tw::gpu {

constexpr int64_t kVectorBits = 128;

/// Consecutive registers of one thread, whose iterations of a parallel loop are lowered together.
struct Group {
  Var lane;
  int64_t lanes = 1;
};

/// Whether the buffer is known to start on a multiple of 16 bytes.
bool starts_aligned(const Function& function, const Buffer& buffer);

/// How many consecutive lanes of `place` one aligned access of at most 16 bytes, under one mask, can cover.
int64_t vector_width(const Lowering& lowering, const Expr& place, const Group& group, const Facts& facts);

/// A `GroupMover` for vector loads and stores.
std::optional<Block> vector_move(const Lowering& lowering, const Expr& access, const Buffer& registers,
                                 const Group& group, const Facts& facts, const Span& span);

/// cp.async for a store of a plain global load to shared memory; nothing if it does not apply.
std::optional<Block> asynchronous_move(const Lowering& lowering, const Stmt& stmt, const Group& group,
                                       const Facts& facts);

/// ldmatrix and stmatrix, for loops whose layout gives each warp blocks of 8 rows by 16 bytes.
class MatrixMover {
 public:
  MatrixMover(const Parallel& loop, const Layout& layout, Expr thread, const Facts& facts);

  /// Elements of that type in each thread's group, given that many registers in all; 0 if the layout does not suit.
  [[nodiscard]] int64_t group_size(DType dtype, int64_t registers) const;
  /// Whether `place`, in terms of the loop's variables, keeps 16-byte rows of those blocks contiguous and aligned.
  [[nodiscard]] bool takes(const Expr& place) const { return contiguous_axis(place).has_value(); }
  /// A `GroupMover` for the `lanes` registers from `first` on.
  [[nodiscard]] std::optional<Block> move(const Expr& access, const Buffer& registers, const Expr& first, int64_t lanes,
                                          const Span& span) const;

 private:
  [[nodiscard]] std::optional<int> contiguous_axis(const Expr& place) const;

  const Parallel& loop_;
  const Layout& layout_;
  Expr thread_;
  const Facts& facts_;
  /// Elements in one 32-bit register, or 0.
  int64_t packed_ = 0;
};

}  // namespace tw::gpu
