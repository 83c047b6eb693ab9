#pragma once

#include "targets/gpu/plan.h"

// The lowering of each kind of tile statement to the threads that run it.

namespace tw::gpu {

/// The threads of a kernel or of one role, and the registers that stand for fragments.
struct Crew {
  Lowering& lowering;
  /// From 0 to `size - 1`.
  Expr thread;
  int64_t size = 0;
  ByBuffer<Buffer>& registers;

  [[nodiscard]] const Layout& layout_of(const Buffer& fragment) const { return lowering.plan.fragments.at(fragment); }
  /// The local buffer that holds a thread's part of a fragment.
  [[nodiscard]] const Buffer& registers_of(const Buffer& fragment) const;
  /// A new fragment with a given layout.
  [[nodiscard]] Buffer make_fragment(const std::string& name, DType dtype, const Layout& layout) const;
};

Block lower_parallel(const Crew& crew, const Stmt& stmt, const Facts& facts);

/// The iterations in `count` registers of `layout`, from `first` on, which is a multiple of `count`.
Block lower_iterations(const Crew& crew, const Stmt& stmt, const Layout& layout, const Expr& first, int64_t count,
                       const Facts& facts);

Block lower_product(const Crew& crew, const Stmt& stmt, const Facts& facts);
Block lower_reduction(const Crew& crew, const Stmt& stmt);

}  // namespace tw::gpu
