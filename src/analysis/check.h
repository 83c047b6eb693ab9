#pragma once

#include "ir/context.h"
#include "ir/function.h"

namespace tw {

/// Refuses what is wrong on every target, and notes what is likely to be a mistake. Runs before any lowering.
void check(const Function& function, const Kernel& kernel, Context& context);

// The steps of `check`, in order.

/// Refuses a barrier or tile operation that provably only some threads reach, or reach with different operands.
void check_convergence(const Function& function, const Kernel& kernel, Context& context);
/// Refuses an access that provably lies outside its on-chip buffer.
void check_accesses(const Function& function, const Kernel& kernel);

/// Refuses a parallel loop whose iterations surely read and write one element.
void check_updates(const Kernel& kernel);
/// Notes choices of types, stages and threads that cost accuracy or speed.
void note_pitfalls(const Function& function, const Kernel& kernel, Context& context);

}  // namespace tw
