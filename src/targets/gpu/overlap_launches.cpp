#include <algorithm>

#include "support/error.h"
#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"

// Programmatic dependent launch. A kernel that starts early cannot promise the CUDA compiler that a tensor is constant,
// since its loads could then move above the wait. So it starts early only where that promise would gain little.
// No kernel admits the next before it ends: on an H100 that slowed a stream of kernels by up to 5%.

namespace tw::gpu {
namespace {

bool is_global(const Buffer& buffer) { return buffer->scope == Scope::Global; }

/// Finds a load of a constant tensor that the CUDA compiler could move up only if it knew the tensor to be constant.
class LateLoads {
 public:
  explicit LateLoads(const Block& body) : written_(effects_of(body).writes) {}

  bool any_in(const Block& block) {
    return std::ranges::any_of(block, [&](const Stmt& stmt) { return any_in(stmt); });
  }

 private:
  static bool blocks_loads(const Stmt& stmt) {
    if (as<Barrier>(stmt) != nullptr) return true;
    return (as<Store>(stmt) != nullptr || as<Atomic>(stmt) != nullptr) &&
           std::ranges::any_of(effects_of(stmt).writes, is_global);
  }

  bool any_in(const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    const bool repeats = loop != nullptr ? as_int(loop->end - loop->begin) != 1 : as<While>(stmt) != nullptr;
    blocked_ = blocked_ || (repeats && any_of(Block{stmt}, blocks_loads));
    bool found = false;
    for_each_expr(stmt, [&](const Expr& expr) { found = found || (blocked_ && loads_constant(expr)); });
    const bool before = blocked_;
    bool after = blocked_ || blocks_loads(stmt);
    for_each_block(stmt, [&](const Block& branch) {
      blocked_ = before;
      found = found || any_in(branch);
      after = after || blocked_;
    });
    blocked_ = after;
    return found;
  }

  [[nodiscard]] bool loads_constant(const Expr& top) const {
    return any_of(top, [&](const Expr& expr) {
      return expr->op == Op::Load && is_global(expr->args[0]->buffer) &&
             !written_.contains(root(expr->args[0]->buffer));
    });
  }

  BufferSet written_;
  bool blocked_ = false;
};

/// Whether the statement may run while earlier kernels do.
bool is_setup(const Stmt& stmt) {
  const Effects effects = effects_of(stmt);
  return !effects.observable && std::ranges::none_of(effects.reads, is_global) &&
         std::ranges::none_of(effects.writes, is_global) &&
         !any_of(Block{stmt}, [](const Stmt& inner) { return as<TensorCopy>(inner) || as<Role>(inner); });
}

/// Why the kernel must not start early; empty if it may.
std::string_view obstacle(const Kernel& kernel) {
  if (holds<GridBarrier>(kernel.body)) return "it has a grid barrier";
  if (!kernel.imported_source.empty()) return "it imports source";
  const bool has_producer =
      std::ranges::any_of(kernel.body, [](const Stmt& stmt) { return as<Role>(stmt) != nullptr; });
  if (!has_producer && LateLoads(kernel.body).any_in(kernel.body))
    return "its loads could then not move above its stores and barriers";
  return "";
}

}  // namespace

void overlap_launches(Lowering& lowering) {
  Kernel& kernel = lowering.kernel;
  if (!lowering.context.options.overlap_launches || lowering.device.capability < 90) return;
  if (const std::string_view reason = obstacle(kernel); !reason.empty()) {
    lowering.context.note(kernel.span, "launch",
                          fmt::format("it starts only when the kernel before it has ended: {}", reason));
    return;
  }
  lowering.context.note(kernel.span, "launch", "it starts while the kernel before it drains");
  kernel.launch.starts_early = true;
  kernel.body.insert(std::ranges::find_if_not(kernel.body, is_setup),
                     instruction(Opcode::AwaitEarlierKernels, {}, kernel.span));
}

}  // namespace tw::gpu
