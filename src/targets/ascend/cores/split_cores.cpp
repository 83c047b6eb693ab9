#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cores/survey.h"
#include "transform/assign_cores.h"

namespace tw::ascend {
namespace {

/// The flags of the vector cores' program, with the scalar code that steers it to them.
Block only_flags(const Block& program, const CoreAssignment& cores) {
  Block result;
  for (const Stmt& stmt : program) {
    if (!is_cross_flag(stmt) && cores.core_of(stmt)) {
      if (!any_of({stmt}, is_cross_flag)) continue;
      refuse(stmt->span, "this decides on a cross flag by a tile, which only one of the two vector cores has here");
    }
    const Stmt kept = map_blocks(stmt, [&](const Block& body) { return only_flags(body, cores); });
    result.push_back(make_stmt(kept->kind, kept->span));
  }
  return result;
}

}  // namespace

Kernel split_cores(const Kernel& kernel, const Job& job) {
  Programs programs(kernel, job);
  Kernel result = kernel;
  if (programs.cube.empty() && !any_of(programs.vector, is_cross_flag)) {
    result.body = programs.vector;
    return result;
  }
  if (!programs.vector.empty() && !kernel.vector_core) {
    result.body = programs.vector;
    const Block flags = only_flags(result.body, CoreAssignment(result));
    result.vector_core = make_var("vector_core");
    // The cube core's waits count on both vector cores.
    programs.vector = {make_stmt(If{eq(result.vector_core, 0), programs.vector, flags}, kernel.span)};
  }
  result.body.clear();
  if (!programs.cube.empty()) result.body.push_back(make_stmt(OnCore{Core::Cube, programs.cube}, kernel.span));
  if (!programs.vector.empty()) result.body.push_back(make_stmt(OnCore{Core::Vector, programs.vector}, kernel.span));
  return result;
}

}  // namespace tw::ascend
