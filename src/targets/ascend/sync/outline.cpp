#include "targets/ascend/sync/outline.h"

#include <algorithm>
#include <numeric>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/ascend/calls.h"

namespace tw::ascend {
namespace {

/// Larger snapshots stay variables, so that chains of them cannot blow up.
constexpr uint32_t kLargestExpansion = 256;
/// Limits on how far loops are unrolled to tell slots apart. Past them, an access counts as touching every slot.
constexpr int64_t kLongestShortLoop = 4;
constexpr int kMostPhases = 72;

bool is_slot(const Expr& expr) {
  if (expr->op != Op::FloorMod) return false;
  const int64_t period = as_int(expr->args[1]).value_or(0);
  return period > 1 && period <= kEventIds;
}

/// The boxes that the statement itself touches, in any memory.
std::vector<BoxAccess> accesses_of(const Stmt& stmt) {
  std::vector<BoxAccess> accesses;
  if (const auto* call = as<PipeCall>(stmt)) {
    for (const Region& region : call->reads) accesses.push_back({region, false});
    for (const Region& region : call->writes) accesses.push_back({region, true});
    return accesses;
  }
  for_each_expr(stmt, [&](const Expr& whole) {
    if (!whole->reads_memory) return;
    visit(whole, [&](const Expr& expr) {
      if (expr->op == Op::Load) accesses.push_back({cell_of(expr->args[0]), false});
    });
  });
  if (const auto* store = as<Store>(stmt)) accesses.push_back({cell_of(store->place), true});
  if (const auto* atomic = as<Atomic>(stmt)) accesses.push_back({cell_of(atomic->place), true});
  return accesses;
}

}  // namespace

Outline::Outline(const Stmt& core, const Kernel& kernel, const Job& job) {
  for (const auto& [tile, offset] : kernel.launch.placements) offsets_[tile] = offset;
  add(core, -1, 0, job.facts(kernel));
  for (OutlineNode& node : nodes_) find_rotations(node);
  for (OutlineNode& node : nodes_) find_variants(node);
}

bool Outline::are_siblings(int a, int b) const {
  return nodes_[a].parent == nodes_[b].parent && nodes_[a].branch == nodes_[b].branch;
}

std::pair<int, int> Outline::siblings_around(int a, int b) const {
  while (!contains(nodes_[a].parent, b)) a = nodes_[a].parent;
  while (nodes_[b].parent != nodes_[a].parent) b = nodes_[b].parent;
  return are_siblings(a, b) ? std::pair(a, b) : std::pair(nodes_[a].parent, nodes_[a].parent);
}

size_t Outline::common_loops(int a, int b) const {
  return std::ranges::mismatch(nodes_[a].loops, nodes_[b].loops).in1 - nodes_[a].loops.begin();
}

size_t Outline::depth_of(const Expr& expr) const {
  if (expr->reads_memory) return SIZE_MAX;
  size_t depth = 0;
  visit(expr, [&](const Expr& part) {
    if (const auto found = depths_.find(part); found != depths_.end()) depth = std::max(depth, found->second);
  });
  return depth;
}

Var Outline::fresh_variable(const Var& var, size_t depth) {
  Var fresh = make_var(var->name, var->dtype);
  depths_[fresh] = depth;
  values_[var] = fresh;
  return fresh;
}

int Outline::add(const Stmt& stmt, int parent, int branch, const Facts& facts) {
  const int index = size();
  OutlineNode node;
  node.stmt = stmt;
  node.parent = parent;
  node.branch = branch;
  node.facts = facts;
  if (parent >= 0) {
    node.loops = nodes_[parent].loops;
    if (as<For>(nodes_[parent].stmt) != nullptr || as<While>(nodes_[parent].stmt) != nullptr) {
      node.loops.push_back(parent);
    }
  }
  collect_accesses(node);

  std::vector<Facts> inside(2, facts);
  if (const auto* loop = as<For>(stmt)) {
    const Expr end = substitute(loop->end, values_);
    node.begin = substitute(loop->begin, values_);
    node.var = fresh_variable(loop->var, node.loops.size() + 1);
    if (!node.begin->reads_memory && !end->reads_memory) {
      node.steps = facts.range(end - node.begin);
      inside[0].bind_range(node.var, node.begin, end);
    }
  } else if (const auto* choice = as<If>(stmt); choice != nullptr && !choice->condition->reads_memory) {
    const Expr condition = substitute(choice->condition, values_);
    inside[0].assume(condition);
    inside[1].assume(negation(condition));
  } else if (const auto* let = as<Let>(stmt)) {
    const Expr value = substitute(let->value, values_);
    if (value->reads_memory || value->size > kLargestExpansion) {
      fresh_variable(let->var, node.loops.size());
    } else {
      values_[let->var] = value;
    }
  } else {
    for (const Var& var : defined_vars(stmt)) fresh_variable(var, node.loops.size());
  }
  nodes_.push_back(std::move(node));

  for_each_block(stmt, [&](const Block& block) {
    const int which = static_cast<int>(nodes_[index].blocks.size());
    std::vector<int> children;
    for (const Stmt& inner : block) children.push_back(add(inner, index, which, inside[which]));
    nodes_[index].blocks.push_back(std::move(children));
  });
  nodes_[index].last = size() - 1;
  return index;
}

void Outline::collect_accesses(OutlineNode& node) const {
  if (const auto* call = as<PipeCall>(node.stmt)) node.pipe = call->pipe;
  if (const auto* signal = as<Signal>(node.stmt); signal != nullptr && signal->kind == Signal::Kind::SetCross) {
    node.pipe = signal->from;
    node.awaited = signal->to;
  }
  for (BoxAccess& access : accesses_of(node.stmt)) {
    Region& region = access.region;
    const bool is_global = region.buffer->scope == Scope::Global;
    // What has no address is a variable of the scalar unit.
    if (!is_global && !offsets_.contains(root(region.buffer))) continue;
    for (Expr& index : region.corner) index = substitute(index, values_);
    if (!is_global && node.pipe != Pipe::Scalar && !region.extents.empty()) {
      region.extents.back() = round_up(region.extents.back(), kBlockBytes * 8 / bits(region.buffer->dtype));
    }
    node.accesses.push_back(std::move(access));
  }
}

/// The loop whose step alone decides the value of `x % n`, or -1.
int Outline::loop_stepping(const OutlineNode& node, const Expr& slot) const {
  const size_t depth = depth_of(slot);
  if (depth == 0 || depth > node.loops.size()) return -1;
  const OutlineNode& loop = nodes_[node.loops[depth - 1]];
  if (!loop.var || loop.begin->reads_memory || !affine_in(slot->args[0], loop.var)) return -1;
  return as_int(Facts().simplify(substitute(slot, {{loop.var, loop.begin}}))) ? node.loops[depth - 1] : -1;
}

void Outline::add_rotation(OutlineNode& node, Rotation rotation) {
  OutlineNode& loop = nodes_[rotation.loop];
  int phases = std::lcm(loop.period, rotation.period);
  for (const int other : node.loops) phases *= other == rotation.loop ? 1 : nodes_[other].period;
  if (phases > kMostPhases) return;
  loop.period = std::lcm(loop.period, rotation.period);
  const auto known = std::ranges::find(node.rotations, rotation.loop, &Rotation::loop);
  if (known == node.rotations.end()) {
    node.rotations.push_back(rotation);
  } else {
    known->period = std::lcm(known->period, rotation.period);
  }
}

void Outline::find_rotations(OutlineNode& node) {
  for (const BoxAccess& access : node.accesses) {
    if (access.region.buffer->scope == Scope::Global) continue;
    for (const Expr& index : access.region.corner) {
      visit(index, [&](const Expr& expr) {
        const int loop = is_slot(expr) ? loop_stepping(node, expr) : -1;
        if (loop >= 0) add_rotation(node, {loop, static_cast<int>(*as_int(expr->args[1]))});
      });
    }
    // In a loop with no more steps than slots, the slot has been simplified to the step.
    if (access.region.corner.size() < 2 || node.pipe == Pipe::Scalar) continue;
    for (const int around : node.loops) {
      const OutlineNode& loop = nodes_[around];
      if (!loop.var || loop.steps.high < 2 || loop.steps.high > kLongestShortLoop) continue;
      if (as<For>(loop.stmt)->kind == LoopKind::Share || !uses(access.region.corner[0], loop.var)) continue;
      add_rotation(node, {around, static_cast<int>(loop.steps.high)});
    }
  }
}

void Outline::find_variants(OutlineNode& node) const {
  if (node.accesses.empty() && node.awaited == Pipe::All) return;
  int count = 1;
  for (const Rotation& rotation : node.rotations) count *= rotation.period;
  for (int variant = 0; variant < count; ++variant) {
    Substitution phases;
    int rest = variant;
    for (const auto& [around, period] : node.rotations) {
      phases[nodes_[around].var] = nodes_[around].begin + rest % period;
      rest /= period;
    }
    std::vector<ByteRange>& ranges = node.variants.emplace_back();
    for (const BoxAccess& access : node.accesses) ranges.push_back(bytes_of(access.region, node, phases));
  }
}

/// `phases` has each rotating loop's index in its first lap. That decides slots, and all else if there is no other lap.
Expr Outline::at_phases(const Expr& index, const OutlineNode& node, const Substitution& phases) const {
  return rewrite(index, [&](const Expr& expr) {
    for (const auto& [around, period] : node.rotations) {
      const OutlineNode& loop = nodes_[around];
      if (expr == loop.var && loop.steps.high <= period) return phases.at(expr);
      if (is_slot(expr) && period % *as_int(expr->args[1]) == 0 && loop_stepping(node, expr) == around) {
        return Facts().simplify(substitute(expr, {{loop.var, phases.at(loop.var)}}));
      }
    }
    return expr;
  });
}

ByteRange Outline::bytes_of(const Region& region, const OutlineNode& node, const Substitution& phases) const {
  const Buffer& tile = region.buffer;
  if (tile->scope == Scope::Global) return {};
  const std::vector<int64_t> shape = tile_shape(tile);
  int64_t first = 0;
  int64_t last = 0;
  int64_t pitch = footprint(root(tile)) * 8 / bits(tile->dtype);
  for (size_t d = 0; d < shape.size(); ++d) {
    const Interval range = node.facts.range(at_phases(region.corner[d], node, phases));
    const int64_t low = std::clamp<int64_t>(range.low, 0, shape[d] - 1);
    const int64_t high = std::clamp<int64_t>(range.high, low, shape[d] - 1);
    const int64_t stride = as_int(tile->strides[d]).value_or(0);
    first += low * stride;
    if (d + 1 == shape.size()) {
      // A row's padding goes with its last element.
      const int64_t end = (high + region.extents[d] - 1) * stride + 1;
      pitch =
          high + region.extents[d] >= shape[d] && node.pipe != Pipe::Scalar ? std::max(shape[d] * stride, pitch) : end;
    } else {
      last += std::min(high + region.extents[d] - 1, shape[d] - 1) * stride;
      pitch = stride;
    }
  }
  const int64_t offset = offsets_.at(root(tile));
  const int64_t end = std::min(bytes(tile->dtype, last + pitch), round_up(footprint(root(tile)), kBlockBytes));
  return {bank_of(tile), offset + first * bits(tile->dtype) / 8, offset + end};
}

}  // namespace tw::ascend
