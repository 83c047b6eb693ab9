#include "sim/simulate.h"

#include <algorithm>

#include "ir/walk.h"
#include "sim/copies.h"
#include "sim/faults.h"
#include "sim/schedule.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::sim {
namespace {

/// So few that small problems still make a persistent block visit several tiles.
constexpr int64_t kPersistentClusters = 2;
constexpr int kMultiprocessorRegisters = 65536;
constexpr int kMaxClusterBlocks = 8;

/// `setmaxnreg` moves registers between the warpgroups of a block, out of what the launch gave it.
void check_register_budgets(const Kernel& kernel, const Block& block) {
  constexpr int kGroup = kGroupWarps * kLanes;
  const int share = kMultiprocessorRegisters / (kernel.threads * kernel.launch.blocks_per_multiprocessor);
  const int at_launch = std::min(256, share / 8 * 8);
  int64_t surplus = 0;
  for (const Stmt& stmt : block) {
    for_each_block(stmt, [&](const Block& inner) { check_register_budgets(kernel, inner); });
    const auto* role = as<Role>(stmt);
    if (role == nullptr || role->registers == 0) continue;
    if (role->registers % 8 != 0 || role->registers < 24 || role->registers > 256 || role->first % kGroup != 0 ||
        role->count % kGroup != 0) {
      fail_launch(kernel, fmt::format("bad register budget: role '{}' asks for {} in threads {}-{}, but it takes whole "
                                      "warpgroups and a multiple of 8 from 24 to 256",
                                      role->name, role->registers, role->first, role->first + role->count - 1));
    }
    surplus += int64_t{role->count} * (at_launch - role->registers);
  }
  if (surplus < 0) {
    fail_launch(kernel,
                fmt::format("deadlock: the roles ask for {} registers more than the launch's {} for each thread",
                            -surplus, at_launch));
  }
}

/// All machine instructions but shuffles are NVIDIA's.
void check_instructions_of_wide_warps(const Launch& launch) {
  for (const Command& command : launch.program.commands) {
    if (command.action == Action::TensorCopy || command.action == Action::Wgmma ||
        (command.action == Action::Instruction && !command.kind<Instruction>().result)) {
      fail_launch(launch.kernel,
                  fmt::format("bad instruction: warps of {} lanes have shuffles, and no other", launch.warp_size));
    }
  }
}

void launch_kernel(const Kernel& kernel, Level level, Bindings bindings, const Hooks& hooks, int warp_size) {
  std::array<int64_t, 3> grid{1, 1, 1};
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) grid[axis] = bindings.value_of(kernel.grid[axis]);
  if (*std::min_element(grid.begin(), grid.end()) <= 0) return;
  const int cluster = kernel.launch.cluster;
  if (kernel.threads < 1 || kernel.threads > kMaxThreads) {
    fail_launch(kernel, fmt::format("bad launch: a block has 1 to {} threads, not {}", kMaxThreads, kernel.threads));
  }
  if (cluster < 1 || cluster > kMaxClusterBlocks || grid[0] % cluster != 0) {
    fail_launch(kernel, fmt::format("bad launch: {} blocks do not form clusters of {}", grid[0], cluster));
  }
  if (const Var& launched = kernel.launch.launched_blocks) {
    grid[0] = std::min(grid[0], kPersistentClusters * cluster);
    bindings.scalars[launched] = Scalar::of_int(launched->dtype, grid[0]);
  }
  if (level == Level::Thread) check_register_budgets(kernel, kernel.body);
  Launch launch(kernel, level, bindings, grid, hooks, warp_size);
  if (warp_size != kLanes) check_instructions_of_wide_warps(launch);
  encode_tensor_maps(launch, bindings);
  run_blocks(launch);
  if (!launch.undefined_write.empty()) throw SimulationError(launch.undefined_write);
}

}  // namespace

void check_supported(const Function& function) {
  for (const Kernel& kernel : function.kernels) {
    visit(kernel.body, [&](const Stmt& stmt) {
      for_each_expr(stmt, [&](const Expr& top) {
        visit(top, [&](const Expr& expr) {
          if (expr->op != Op::Extern) return;
          refuse(stmt->span, "the simulator cannot call the extern function '{}'; use target=\"cuda\"", expr->name);
        });
      });
    });
  }
}

void simulate(const Function& function, Level level, std::span<const uint64_t> parameters,
              std::span<const int64_t> symbols, const Hooks& hooks, int warp_size) {
  ensure(warp_size == kLanes || warp_size == 2 * kLanes, "a simulated warp has 32 or 64 lanes");
  ensure(parameters.size() == function.parameters.size() && symbols.size() == function.symbols.size(),
         "the simulator needs one value for each parameter and symbol");
  check_supported(function);
  Bindings bindings;
  for (size_t i = 0; i < symbols.size(); ++i) {
    bindings.scalars[function.symbols[i]] = Scalar::of_int(function.symbols[i]->dtype, symbols[i]);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (const auto* var = std::get_if<Var>(&function.parameters[i])) {
      bindings.scalars[*var] = Format((*var)->dtype).scalar(parameters[i]);
    } else {
      bindings.tensors[std::get<Buffer>(function.parameters[i])] = {std::bit_cast<uint8_t*>(parameters[i]), nullptr};
    }
  }
  std::deque<Arena> scratch;
  for (const Buffer& buffer : function.scratch) {
    bindings.tensors[buffer] = scratch.emplace_back(bindings.value_of(spanned_bytes(buffer))).memory();
  }
  for (const Kernel& kernel : function.kernels) launch_kernel(kernel, level, bindings, hooks, warp_size);
}

}  // namespace tw::sim
