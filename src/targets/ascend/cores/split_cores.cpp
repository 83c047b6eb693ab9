#include <algorithm>

#include "ir/walk.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cores/survey.h"

namespace tw::ascend {
namespace {

/// The flags of a program, with what steers it to them.
Block only_flags(const Block& program) {
  Block result;
  for (const Stmt& stmt : program) {
    const Effects effects = own_effects(stmt);
    const bool works =
        std::ranges::any_of(effects.writes, [](const Buffer& buffer) { return buffer->scope != Scope::Local; });
    if (!works) result.push_back(map_blocks(stmt, only_flags));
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
    result.vector_core = make_var("vector_core");
    // The cube core's waits count on both vector cores.
    programs.vector = {
        make_stmt(If{eq(result.vector_core, 0), programs.vector, only_flags(programs.vector)}, kernel.span)};
  }
  result.body.clear();
  if (!programs.cube.empty()) result.body.push_back(make_stmt(OnCore{Core::Cube, programs.cube}, kernel.span));
  if (!programs.vector.empty()) result.body.push_back(make_stmt(OnCore{Core::Vector, programs.vector}, kernel.span));
  return result;
}

}  // namespace tw::ascend
