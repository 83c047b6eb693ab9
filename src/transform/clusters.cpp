#include "transform/clusters.h"

#include <utility>

#include "analysis/teams.h"
#include "ir/walk.h"
#include "support/error.h"

namespace tw {

Kernel start_cluster_together(const Kernel& kernel) {
  if (kernel.launch.cluster == 1) return kernel;
  Kernel result = kernel;
  result.body.clear();
  bool has_set_up = false;
  for (const Stmt& stmt : kernel.body) {
    result.body.push_back(stmt);
    has_set_up |= !mbarriers_of({stmt}).empty();
    if (as<Barrier>(stmt) != nullptr && std::exchange(has_set_up, false))
      result.body.push_back(make_stmt(Instruction{Opcode::ClusterSync, {}, {}}, stmt->span));
  }
  return result;
}

Kernel dissolve_cluster(const Kernel& kernel) {
  visit(kernel.body, [](const Stmt& stmt) {
    const auto* machine = as<Instruction>(stmt);
    if (machine != nullptr && machine->opcode == Opcode::MbarrierArriveRemote)
      refuse(stmt->span, "T.barrier_arrive in another block needs clusters, which only CUDA has, from sm_90");
  });
  Kernel result = kernel;
  result.launch.cluster = 1;
  return result;
}

}  // namespace tw
