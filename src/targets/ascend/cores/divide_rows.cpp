#include <algorithm>
#include <map>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/cores/hand_over.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cores/signals.h"
#include "transform/assign_cores.h"

// A tile is either halved along one dimension, or whole on both vector cores. A step that touches a halved tile is
// halved along the axis that runs through that dimension, which halves the other tiles on it. The search starts from
// the copies to and from the memory that is shared with the cube core.

namespace tw::ascend {
namespace {

/// One region or place of a step, seen along an axis.
struct AxisUse {
  Buffer buffer;
  bool writes = false;
  /// The only dimension that the axis moves along, by one from `base`.
  std::optional<size_t> dimension;
  Expr base;
  /// It covers that dimension of a tile.
  bool is_whole = false;
};

/// A direction in which the points of a step are independent.
struct StepAxis {
  int64_t extent = 0;
  /// Of a parallel loop.
  Var var;
  /// For a tile operation, its regions in order.
  std::vector<AxisUse> uses;
};

bool is_tile(const Buffer& buffer) { return buffer->scope == Scope::Shared || buffer->scope == Scope::Fragment; }

AxisUse use_of(const Buffer& buffer, bool writes, size_t dimension, const Expr& base, int64_t extent) {
  const bool covers = is_int(base, 0) && is_int(buffer->shape[dimension], extent);
  return {buffer, writes, dimension, base, is_tile(buffer) && !buffer->owner && covers};
}

std::vector<StepAxis> axes_of_operation(const Stmt& stmt) {
  std::vector<Region> regions;
  for_each_region(stmt, [&](const Region& region) { regions.push_back(region); });
  std::vector<StepAxis> axes;
  if (regions.empty()) return axes;
  const auto* reduce = as<Reduce>(stmt);
  const auto* scan = as<Scan>(stmt);
  std::optional<size_t> scanned;
  for (size_t r = 0; r < regions.size(); ++r) {
    const Region& region = regions[r];
    size_t next = 0;
    for (size_t d = 0; d < region.extents.size(); ++d) {
      if (region.extents[d] == 1 || (r == 0 && reduce != nullptr && static_cast<int>(d) == reduce->axis)) continue;
      if (r == 0 && scan != nullptr && static_cast<int>(d) == scan->axis) scanned = next;
      if (r == 0) axes.push_back({region.extents[d], {}, {}});
      AxisUse use = use_of(region.buffer, r + 1 == regions.size(), d, region.corner[d], region.extents[d]);
      use.is_whole &= !region.ends[d];
      axes[next++].uses.push_back(std::move(use));
    }
  }
  if (scanned) axes.erase(axes.begin() + static_cast<ptrdiff_t>(*scanned));
  for_each_expr(stmt, [&](const Expr& expr) {
    for (const Buffer& buffer : effects_of(expr).reads) {
      for (StepAxis& axis : axes) axis.uses.push_back({buffer, false, std::nullopt, {}});
    }
  });
  return axes;
}

std::vector<StepAxis> axes_of_loop(const Stmt& stmt, const Effects& effects) {
  const Parallel& loop = *as<Parallel>(stmt);
  std::vector<Var> inner;
  BufferSet own;
  visit({stmt}, [&](const Stmt& part) {
    for (const Var& var : defined_vars(part)) inner.push_back(var);
    if (const auto* allocation = as<Allocate>(part)) own.insert(allocation->buffer);
  });
  std::vector<StepAxis> axes;
  for (size_t v = 0; v < loop.vars.size(); ++v) {
    StepAxis axis{as_int(loop.extents[v]).value_or(1), loop.vars[v], {}};
    visit_exprs(Block{stmt}, [&](const Expr& element) {
      if (element->op != Op::Place || own.contains(root(element->buffer))) return;
      AxisUse use{element->buffer, effects.writes.contains(root(element->buffer)), std::nullopt, {}};
      const std::vector<Expr> indices = indices_of(element);
      const auto moves = [&](const Expr& index) { return uses(index, axis.var); };
      const auto index = std::ranges::find_if(indices, moves);
      const auto affine = std::ranges::count_if(indices, moves) == 1 ? affine_in(*index, axis.var) : std::nullopt;
      if (affine && affine->coefficient == 1 && !uses_any(affine->base, inner)) {
        use = use_of(use.buffer, use.writes, static_cast<size_t>(index - indices.begin()), affine->base, axis.extent);
      }
      axis.uses.push_back(std::move(use));
    });
    if (axis.extent > 1) axes.push_back(std::move(axis));
  }
  return axes;
}

class RowDivider {
 public:
  RowDivider(const Kernel& kernel, const Job& job) : function_(job.function) {
    const CoreAssignment cores(kernel);
    for (Step& step : steps_of(kernel, job)) {
      if (cores.core_of(step.stmt) == Core::Cube || step.effects.touched().empty()) continue;
      auto axes =
          as<Parallel>(step.stmt) != nullptr ? axes_of_loop(step.stmt, step.effects) : axes_of_operation(step.stmt);
      work_.push_back({std::move(step), std::move(axes), std::nullopt});
    }
  }

  /// The step that stands in the way, or null.
  Stmt plan(const BufferSet& shared) {
    for (Work& seed : work_) {
      const auto is_shared = [&](const Buffer& buffer) { return shared.contains(buffer); };
      if (seed.chosen || seed.axes.empty() || std::ranges::none_of(seed.step.effects.touched(), is_shared)) continue;
      if (!choose(seed)) return seed.step.stmt;
      if (Stmt obstacle = spread()) return obstacle;
    }
    for (const Work& work : work_) {
      const auto* atomic = as<Atomic>(work.step.stmt);
      if (atomic != nullptr && atomic->previous) return work.step.stmt;
      if (is_first_cores(work) && !std::ranges::all_of(work.step.effects.writes, is_global)) return work.step.stmt;
      for (const Buffer& buffer : work.step.effects.writes) {
        if (is_global(buffer) && !keeps_cores_apart(buffer)) return work.step.stmt;
      }
    }
    return nullptr;
  }

  [[nodiscard]] Block apply(Block body, const Var& core, int flag) const {
    std::map<Buffer, Buffer, ByCreation> halves;
    for (const auto& [tile, dimension] : halved_) {
      std::vector<int64_t> shape = tile_shape(tile);
      shape[dimension] /= kVectorCores;
      halves[tile] = make_tile_in(tile->bank, tile->name, tile->dtype, shape, tile->span);
    }
    StmtSet changed;
    for (const Work& work : work_) {
      if (work.chosen || is_first_cores(work)) changed.insert(work.step.stmt);
    }
    body = replace(body, changed, [&](const Stmt& stmt) {
      const Work& work = *std::ranges::find(work_, stmt, [](const Work& item) { return item.step.stmt; });
      Block result = meet(work, true, flag);
      result.push_back(work.chosen ? halve(stmt, work.axes[*work.chosen], core)
                                   : when(eq(core, 0), {stmt}, stmt->span));
      append(result, meet(work, false, flag));
      return result;
    });
    for (const auto& [tile, half] : halves) body = redirect(body, tile, half);
    return body;
  }

 private:
  struct Work {
    Step step;
    std::vector<StepAxis> axes;
    std::optional<size_t> chosen;
  };

  static bool is_global(const Buffer& buffer) { return buffer->scope == Scope::Global; }
  /// Whole steps run on both cores, unless they write global memory.
  static bool is_first_cores(const Work& work) {
    return !work.chosen && std::ranges::any_of(work.step.effects.writes, is_global);
  }

  [[nodiscard]] bool fits(const StepAxis& axis) const {
    return axis.extent % kVectorCores == 0 && std::ranges::all_of(axis.uses, [&](const AxisUse& use) {
             const auto found = halved_.find(root(use.buffer));
             if (found != halved_.end()) return use.is_whole && use.dimension == found->second;
             return is_global(use.buffer) || !use.writes || use.is_whole;
           });
  }

  bool choose(Work& work) {
    const auto axis = std::ranges::find_if(work.axes, [&](const StepAxis& candidate) { return fits(candidate); });
    if (axis == work.axes.end()) return false;
    work.chosen = axis - work.axes.begin();
    for (const AxisUse& use : axis->uses) {
      if (use.is_whole) halved_.emplace(use.buffer, *use.dimension);
    }
    return true;
  }

  Stmt spread() {
    for (size_t known = 0; known != halved_.size();) {
      known = halved_.size();
      for (Work& work : work_) {
        const auto is_halved = [&](const Buffer& buffer) { return halved_.contains(buffer); };
        if (std::ranges::none_of(work.step.effects.touched(), is_halved)) continue;
        if (work.chosen ? !fits(work.axes[*work.chosen]) : !choose(work)) return work.step.stmt;
      }
    }
    return nullptr;
  }

  /// Whether no element of a global buffer that vector code writes can be touched by both cores, other than by atomics.
  [[nodiscard]] bool keeps_cores_apart(const Buffer& buffer) const {
    std::vector<const Work*> users;
    for (const Work& work : work_) {
      if (work.step.effects.touches(buffer)) users.push_back(&work);
    }
    const auto all = [&](const auto& test) {
      return std::ranges::all_of(users, [&](const Work* work) { return test(*work); });
    };
    if (all([&](const Work& work) { return work.step.effects.atomics.contains(buffer); }) || all(is_first_cores))
      return true;
    const Step& first = users.front()->step;
    if (users.size() == 1 && !first.is_in_loop &&
        (as<Parallel>(first.stmt) != nullptr || !first.effects.reads.contains(buffer))) {
      return true;
    }
    // All must take the same rows, or rows that lie whole extents apart.
    const AxisUse* model = nullptr;
    int64_t extent = 0;
    bool are_aligned = true;
    bool are_same = true;
    for (const Work* work : users) {
      if (!work->chosen) return false;
      const StepAxis& axis = work->axes[*work->chosen];
      for (const AxisUse& use : axis.uses) {
        if (root(use.buffer) != buffer) continue;
        if (model == nullptr) {
          model = &use;
          extent = axis.extent;
        }
        if (!use.dimension || use.dimension != model->dimension || use.buffer != model->buffer || axis.extent != extent)
          return false;
        are_aligned &= work->step.facts.divides(extent, use.base);
        are_same &= use.base == model->base && !use.base->reads_memory && !work->step.is_in_loop;
      }
    }
    return are_aligned || are_same;
  }

  /// A call may pass tensors that overlap, so the cores meet between a store and the accesses to other parameters
  /// before it, and the loads after it.
  [[nodiscard]] Block meet(const Work& store, bool is_before, int flag) const {
    const auto overlaps = [&](const BufferSet& others) {
      return std::ranges::any_of(store.step.effects.writes, [&](const Buffer& own) {
        return std::ranges::any_of(
            others, [&](const Buffer& other) { return other != own && may_alias(function_, own, other); });
      });
    };
    bool reads = false;
    bool writes = false;
    for (const Work& other : work_) {
      const bool repeats = store.step.is_in_loop && other.step.is_in_loop;
      if (!repeats && (&other == &store || (&other < &store) != is_before)) continue;
      reads |= overlaps(other.step.effects.reads);
      writes |= is_before && overlaps(other.step.effects.writes);
    }
    if (!reads && !writes) return {};
    const Span& span = store.step.stmt->span;
    const auto meeting = [&](bool after_writes) {
      Block flags = set_on(Core::Vector, flag, false, after_writes, span, FlagReach::OtherVectorCore);
      flags.push_back(wait_on(Core::Vector, flag, span));
      return flags;
    };
    Block result = meeting(!is_before || writes);
    if (reads && writes) append(result, meeting(false));
    return result;
  }

  /// The step over one core's half of the axis. Its tiles are replaced afterwards.
  [[nodiscard]] Stmt halve(const Stmt& stmt, const StepAxis& axis, const Var& core) const {
    const int64_t half = axis.extent / kVectorCores;
    const Expr offset = core * half;
    if (!axis.var) {
      auto use = axis.uses.begin();
      return map_regions(stmt, [&](Region region) {
        const size_t d = *(use++)->dimension;
        region.extents[d] = half;
        if (!halved_.contains(region.buffer)) region.corner[d] = region.corner[d] + offset;
        return region;
      });
    }
    Parallel loop = *as<Parallel>(stmt);
    Expr& extent = loop.extents[static_cast<size_t>(std::ranges::find(loop.vars, axis.var) - loop.vars.begin())];
    extent = integer(half, extent->dtype);
    const Block shifted = substitute(loop.body, {{axis.var, axis.var + offset}});
    loop.body = rewrite_exprs(shifted, [&](const Expr& expr) {
      const auto found = expr->op == Op::Place ? halved_.find(expr->buffer) : halved_.end();
      if (found == halved_.end()) return expr;
      std::vector<Expr> indices = indices_of(expr);
      indices[found->second] = axis.var;
      return place(expr->buffer, std::move(indices), mask_of(expr));
    });
    return make_stmt(std::move(loop), stmt->span);
  }

  const Function& function_;
  std::vector<Work> work_;
  std::map<Buffer, size_t, ByCreation> halved_;
};

}  // namespace

Kernel divide_rows(const Kernel& kernel, const Job& job) {
  if (kernel.vector_core || !holds<Gemm>(kernel.body)) return kernel;
  const Programs programs(kernel, job);
  if (programs.vector.empty()) return kernel;
  RowDivider divider(kernel, job);
  if (const Stmt obstacle = divider.plan(programs.shared())) {
    job.context.note(obstacle->span, "cores",
                     "one vector core of two does the vector work: this cannot be divided by rows");
    return kernel;
  }
  Kernel result = kernel;
  result.vector_core = make_var("vector_core");
  result.body = divider.apply(kernel.body, result.vector_core, unused_flags(kernel, job).back());
  job.context.note(kernel.span, "cores", "each of the two vector cores takes half the rows");
  return result;
}

}  // namespace tw::ascend
