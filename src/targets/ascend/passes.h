#pragma once

#include "targets/ascend/job.h"

// The passes that frame the lowering. Those of each subfolder are declared there, and `lower.cpp` has the order of all.

namespace tw::ascend {

/// Refuses the types and operations that the hardware lacks. Ensures: nothing depends on a thread's index, and there is
/// no barrier or role.
[[nodiscard]] Kernel admit(const Kernel& kernel, const Job& job);

/// Ensures: the grid has one dimension of at most `resident_blocks`, and the body is one `OnCore` for each kind of core
/// that has work. Unless the grid was known to be that small, the body of each is a serial loop of `job.round`, from 0,
/// over that core's blocks, and the tiles that it uses are allocated inside that loop. A body that is not yet divided
/// into `OnCore`s goes to the vector cores.
[[nodiscard]] Kernel loop_over_blocks(const Kernel& kernel, const Job& job);

/// Turns the tile operations and parallel loops that are left into serial loops of scalar code, with a note for each.
/// Ensures: every tile, but for the `Scope::Local` ones that only scalar code uses, has a bank; by default UB.
[[nodiscard]] Kernel lower_to_scalars(const Kernel& kernel, const Job& job);

/// Ensures: no atomic is left, and only pipes write global memory.
[[nodiscard]] Kernel lower_scalar_stores(const Kernel& kernel, const Job& job);

/// Ensures: `kernel.launch.placements` has each tile with a bank that is used, no view, at its offset in that bank,
/// where it takes `footprint` bytes. Tiles share addresses only if they must.
[[nodiscard]] Kernel plan_memory(const Kernel& kernel, const Job& job);

/// Whether `plan_memory` would succeed.
[[nodiscard]] bool fits_on_chip(const Kernel& kernel);

/// Runs all passes. The result may have more scratch tensors.
[[nodiscard]] Function lower(const Function& function, const Device& device, Context& context);

}  // namespace tw::ascend
