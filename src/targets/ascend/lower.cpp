#include "targets/ascend/copies/copies.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cube/passes.h"
#include "targets/ascend/passes.h"
#include "targets/ascend/sync/passes.h"
#include "transform/expand_tiles.h"
#include "transform/simplify.h"

namespace tw::ascend {
namespace {

template <Kernel (*pass)(const Function&, const Kernel&)>
Kernel shared(const Kernel& kernel, const Job& job) {
  return pass(job.function, kernel);
}

struct Pass {
  std::string_view name;
  Kernel (*run)(const Kernel&, const Job&);
};

constexpr Pass kPasses[] = {
    {"simplify", shared<simplify>},
    {"admit", admit},
    {"recognize-copies", shared<recognize_copies>},

    // Banks and cores.
    {"forward-sums", forward_sums},
    {"assign-banks", assign_banks},
    {"divide-rows", divide_rows},
    {"insert-cross-flags", insert_cross_flags},
    {"split-cores", split_cores},

    // Blocks.
    {"loop-over-blocks", loop_over_blocks},

    // Double buffers.
    {"pad-rows", pad_rows},
    {"stage-copies", stage_copies},

    // The cube core's operations.
    {"lower-cube", lower_cube},

    // The vector cores' copies and reductions.
    {"lower-copies", lower_copies},

    // The vector cores' arithmetic.

    // What is left.
    {"lower-to-scalars", lower_to_scalars},
    {"lower-scalar-stores", lower_scalar_stores},
    {"simplify-calls", shared<simplify>},
    {"plan-memory", plan_memory},

    // Flags.
    {"synchronize", synchronize_pipes},
};

}  // namespace

Function lower(const Function& function, const Device& device, Context& context) {
  Function lowered = function;
  for (size_t k = 0; k < lowered.kernels.size(); ++k) {
    const Job job{lowered, device, context};
    Kernel kernel = lowered.kernels[k];
    for (const Pass& pass : kPasses) {
      kernel = pass.run(kernel, job);
      context.after_pass(pass.name, lowered, kernel, Level::Mixed);
    }
    lowered.kernels[k] = std::move(kernel);
  }
  return lowered;
}

}  // namespace tw::ascend
