#pragma once

#include "ir/function.h"
#include "te/schedule/schedule.h"

namespace tw::te {

/// Tile IR with one kernel for each root stage. Its parameters are the arguments, in order, and other root stages write
/// scratch. With `for_gpu` it refuses a kernel that binds no loop; without, it takes bound and unbound ones alike.
/// Refuses extern stages.
Function lower(const Schedule& schedule, const std::vector<Argument>& arguments, const std::string& name, bool for_gpu);

/// An extern stage, which runs once the first `after` kernels have. Its tensors are whole, and each one's `buffer()` is
/// a parameter or scratch.
struct ExternStep {
  Operation op;
  size_t after = 0;
};

struct LoweredSchedule {
  Function function;
  std::vector<ExternStep> calls;
};

/// The layouts of those arguments that are not plain dense arrays.
using Binds = std::vector<std::pair<Tensor, DeclaredBuffer>>;

/// Like `lower`, but lists the extern stages for the caller to run.
LoweredSchedule lower_with_calls(const Schedule& schedule, const std::vector<Argument>& arguments,
                                 const std::string& name, bool for_gpu, const Binds& binds = {});

/// The schedule's inputs, then its outputs, then the scalars that are not their sizes.
std::vector<Argument> default_arguments(const Schedule& schedule);

struct AxisRange {
  Axis axis;
  Expr min;
  Expr extent;
};

/// The range of every axis of every stage that has loops.
std::vector<AxisRange> infer_bounds(const Schedule& schedule);

}  // namespace tw::te
