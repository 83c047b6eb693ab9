#include "targets/gpu/slice.h"

#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/plan.h"

namespace tw::gpu {
namespace {

class Slicer {
 public:
  Slicer(const StmtSet& seeds, bool keeps_seeds) : seeds_(seeds), keeps_seeds_(keeps_seeds) {}

  /// Loops carry values backwards, so this repeats until nothing more is needed.
  Block run(const Block& block) {
    while (true) {
      const size_t before = kept_.size();
      mark(block, true);
      if (kept_.size() == before) return extract(block);
    }
  }

 private:
  bool mark(const Block& block, bool jumps_matter) {
    bool any = false;
    for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
      if (is_needed(*stmt, jumps_matter) && kept_.insert(*stmt).second) need_inputs(*stmt);
      any |= kept_.contains(*stmt);
    }
    return any;
  }

  bool is_needed(const Stmt& stmt, bool jumps_matter) {
    if (is_control(stmt)) {
      const bool inner_jumps_matter = as<If>(stmt) != nullptr ? jumps_matter : kept_.contains(stmt);
      bool any = false;
      for_each_block(stmt, [&](const Block& inner) { any |= mark(inner, inner_jumps_matter); });
      return any;
    }
    if (kept_.contains(stmt) || seeds_.contains(stmt)) return true;
    if (as<Break>(stmt) != nullptr || as<Continue>(stmt) != nullptr) return jumps_matter;
    if (const auto* allocation = as<Allocate>(stmt)) return buffers_.contains(allocation->buffer);
    if (const auto* binding = as<Bind>(stmt); binding != nullptr && buffers_.contains(binding->buffer)) return true;
    const std::vector<Var> defined = as<Parallel>(stmt) != nullptr ? std::vector<Var>() : defined_vars(stmt);
    if (std::any_of(defined.begin(), defined.end(), [&](const Var& var) { return vars_.contains(var); })) return true;
    const BufferSet written = effects_of(stmt).writes;
    return std::any_of(written.begin(), written.end(),
                       [&](const Buffer& buffer) { return !is_memory(buffer) && buffers_.contains(buffer); });
  }

  void need_inputs(const Stmt& stmt) {
    if (!keeps_seeds_ && seeds_.contains(stmt)) return;
    const auto need_buffer = [&](const Buffer& buffer) {
      if (buffer->scope != Scope::Shared) buffers_.insert(root(buffer));
    };
    const auto need = [&](const Expr& expr) {
      if (expr->op == Op::Var) vars_.insert(expr);
      if (expr->op == Op::Place) need_buffer(expr->buffer);
    };
    if (is_control(stmt)) {
      for_each_expr(stmt, [&](const Expr& expr) { visit(expr, need); });
    } else {
      visit_exprs(Block{stmt}, need);
      for_each_region(stmt, [&](const Region& region) { need_buffer(region.buffer); });
    }
  }

  [[nodiscard]] Block extract(const Block& block) const {
    Block result;
    for (const Stmt& stmt : block) {
      if (!kept_.contains(stmt) || (!keeps_seeds_ && seeds_.contains(stmt))) continue;
      result.push_back(is_control(stmt) ? map_blocks(stmt, [&](const Block& inner) { return extract(inner); }) : stmt);
    }
    return result;
  }

  const StmtSet& seeds_;
  bool keeps_seeds_;
  StmtSet kept_;
  VarSet vars_;
  BufferSet buffers_;
};

}  // namespace

Block slice(const Block& block, const StmtSet& seeds) { return Slicer(seeds, true).run(block); }

Block control_slice(const Block& block, const StmtSet& seeds) { return Slicer(seeds, false).run(block); }

}  // namespace tw::gpu
