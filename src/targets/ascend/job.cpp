#include "targets/ascend/job.h"

#include "ir/walk.h"

namespace tw::ascend {

Mix mix_of(const Kernel& kernel) {
  bool has_cube = false;
  bool has_vector = false;
  bool has_cross_flags = false;
  visit(kernel.body, [&](const Stmt& stmt) {
    if (const auto* part = as<OnCore>(stmt); part != nullptr && !part->body.empty())
      (part->core == Core::Cube ? has_cube : has_vector) = true;
    if (const auto* signal = as<Signal>(stmt))
      has_cross_flags |= signal->kind == Signal::Kind::SetCross || signal->kind == Signal::Kind::WaitCross;
  });
  for (const Stmt& stmt : kernel.body) {
    has_vector |= as<OnCore>(stmt) == nullptr && as<Allocate>(stmt) == nullptr && as<Let>(stmt) == nullptr;
  }
  has_cube = has_cube || holds<Gemm>(kernel.body);
  if (has_cross_flags || (has_cube && has_vector)) return Mix::Both;
  return has_cube ? Mix::Cube : Mix::Vector;
}

int64_t resident_blocks(const Kernel& kernel, const Device& device) {
  return mix_of(kernel) == Mix::Vector && !kernel.vector_core ? device.cores * kVectorCores : device.cores;
}

Expr seat_of_block(const Kernel& kernel, int64_t resident) {
  // Each term is reduced first, since the number of blocks may not fit in 32 bits.
  Expr seat = integer(0);
  for (size_t d = kernel.grid.size(); d-- > 0;) {
    seat = (seat * (kernel.grid[d] % resident) + kernel.block_vars[d]) % resident;
  }
  return seat;
}

}  // namespace tw::ascend
