#pragma once

#include "analysis/facts.h"
#include "ir/context.h"
#include "targets/ascend/hardware.h"

namespace tw::ascend {

/// What the passes over one kernel share.
struct Job {
  /// A pass may add scratch tensors, which the host entry then allocates. Their contents start undefined.
  Function& function;
  const Device& device;
  Context& context;
  /// The variable of the loops that `loop_over_blocks` makes: how many blocks this core has run before.
  Var round = make_var("round");

  [[nodiscard]] Facts facts(const Kernel& kernel) const { return {function, kernel}; }
};

/// The cores that a kernel is launched on.
enum class Mix : uint8_t {
  /// A block takes one vector core, or two if the kernel has a `vector_core`.
  Vector,
  Cube,
  /// A block takes a whole AI core. Both of its vector cores run an `OnCore` for vector cores.
  Both,
};

/// `Both` if it has cross flags or work for both kinds. Statements outside any `OnCore` count as vector work.
Mix mix_of(const Kernel& kernel);

/// How many blocks run at once.
int64_t resident_blocks(const Kernel& kernel, const Device& device);

/// A number below `resident_blocks` that no two blocks have at the same time, to index a workspace with. Blocks with
/// the same number run in turn on the same cores. Valid before and after `loop_over_blocks`.
Expr seat_of_block(const Kernel& kernel, int64_t resident);

}  // namespace tw::ascend
