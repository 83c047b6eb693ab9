#include "targets/ascend/sync/conflicts.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/sum.h"

namespace tw::ascend {
namespace {

/// Stands for a row stride that is known only at run time.
constexpr Wide kFarApart = Wide{1} << 32;

bool is_argument(const Function& function, const Buffer& buffer) {
  return std::ranges::find(function.parameters, Parameter(buffer)) != function.parameters.end();
}

/// Bounds the distance between two indices. Those that wrap around and land inside a buffer again are not considered.
class IndexDistance {
 public:
  /// `moved` is the loop that has moved on, or null. `skips_rows` trusts its run-time strides to clear a row.
  IndexDistance(const Outline& outline, size_t same_steps, const OutlineNode* moved, bool skips_rows)
      : outline_(outline), same_steps_(same_steps), moved_(moved), skips_rows_(skips_rows) {}

  /// Adds the earlier index with the sign -1, and the later with +1. Returns whether it has a run-time stride.
  bool add(const Expr& index, const Facts& facts, int sign) {
    Sum sum;
    const bool is_strided = gather(index, sign, sum);
    low_ += sum.constant;
    high_ += sum.constant;
    for (const auto& [atom, coefficient] : sum.terms) {
      const bool is_step = moved_ != nullptr && atom == moved_->var;
      if (is_step && sign > 0) spread({1, std::clamp<int64_t>(moved_->steps.high - 1, 1, INT32_MAX)}, coefficient);
      if (is_step || outline_.depth_of(atom) <= same_steps_) {
        shared_.add(atom, coefficient);
      } else {
        spread(facts.range(atom), coefficient);
      }
    }
    return is_strided;
  }

  /// `facts` are those of the earlier index.
  bool separates(const Facts& facts, int64_t earlier_extent, int64_t later_extent) {
    for (const auto& [atom, coefficient] : shared_.terms) spread(facts.range(atom), coefficient);
    return low_ >= earlier_extent || high_ <= -later_extent;
  }

 private:
  void spread(Interval range, Wide coefficient) {
    low_ += coefficient * (coefficient > 0 ? range.low : range.high);
    high_ += coefficient * (coefficient > 0 ? range.high : range.low);
  }

  bool gather(const Expr& expr, Wide factor, Sum& sum) const {
    if (const std::optional<int64_t> known = as_int(expr)) {
      sum.constant += factor * *known;
      return false;
    }
    // Factors stay small enough that no product with a 64-bit bound overflows.
    if (wide::abs(factor) <= kFarApart * 1024) {
      const std::vector<Expr>& args = expr->args;
      if (expr->op == Op::Add || expr->op == Op::Sub) {
        const bool left = gather(args[0], factor, sum);
        return gather(args[1], expr->op == Op::Sub ? -factor : factor, sum) || left;
      }
      if (expr->op == Op::Cast && is_integer(args[0]->dtype) && bits(expr->dtype) > bits(args[0]->dtype) &&
          bits(args[0]->dtype) >= 32) {
        return gather(args[0], factor, sum);
      }
      for (size_t side = 0; expr->op == Op::Mul && side < 2; ++side) {
        const Expr& scale = args[side];
        const std::optional<int64_t> known = as_int(scale);
        if (known && wide::abs(factor * *known) <= kFarApart << 24) return gather(args[1 - side], factor * *known, sum);
        if (!known && skips_rows_ && wide::abs(factor) < (1 << 24) && outline_.depth_of(scale) == 0 &&
            uses(args[1 - side], moved_->var)) {
          gather(args[1 - side], factor * kFarApart, sum);
          return true;
        }
      }
    }
    sum.add(expr, factor);
    return false;
  }

  const Outline& outline_;
  size_t same_steps_;
  const OutlineNode* moved_;
  bool skips_rows_;
  /// The terms that have one value at both times.
  Sum shared_;
  Wide low_ = 0;
  Wide high_ = 0;
};

}  // namespace

bool may_be_one_tensor(const Function& function, const Buffer& a, const Buffer& b) {
  if (!may_alias(function, a, b)) return false;
  const Buffer& first = root(a);
  const Buffer& second = root(b);
  if (first == second || !is_argument(function, first) || !is_argument(function, second)) return true;
  const auto may_equal = [](const Expr& x, const Expr& y) {
    return !as_int(x) || !as_int(y) || as_int(x) == as_int(y);
  };
  return bits(first->dtype) == bits(second->dtype) && std::ranges::equal(first->strides, second->strides, may_equal);
}

bool may_meet(const Outline& outline, const Job& job, AccessAt earlier, AccessAt later, size_t same_steps) {
  const OutlineNode& first = outline[earlier.node];
  const OutlineNode& second = outline[later.node];
  const Region& a = first.accesses[earlier.access].region;
  const Region& b = second.accesses[later.access].region;
  const bool is_global = a.buffer->scope == Scope::Global;
  if (is_global && !may_be_one_tensor(job.function, a.buffer, b.buffer)) return false;

  const bool has_moved = same_steps < outline.common_loops(earlier.node, later.node);
  const OutlineNode* moved = has_moved ? &outline[first.loops[same_steps]] : nullptr;
  const For* loop = has_moved ? as<For>(moved->stmt) : nullptr;
  const auto is_given = [&](const Buffer& buffer) { return is_global && is_argument(job.function, buffer); };
  if (loop != nullptr && loop->kind == LoopKind::Share && first.pipe == second.pipe) return false;
  // Blocks are independent, but those that take turns on a core share its part of a workspace.
  if (loop != nullptr && loop->var == job.round && is_given(root(a.buffer))) return false;

  const bool are_twins = a.buffer != b.buffer && is_given(a.buffer) && is_given(b.buffer);
  if (a.buffer != b.buffer && !are_twins) return true;
  for (size_t d = 0; d < a.corner.size(); ++d) {
    IndexDistance distance(outline, same_steps, loop != nullptr ? moved : nullptr, are_twins && loop != nullptr);
    const bool is_strided = distance.add(a.corner[d], first.facts, -1);
    // One tensor has one stride.
    if (distance.add(b.corner[d], second.facts, 1) != is_strided) return false;
    if (distance.separates(first.facts, a.extents[d], b.extents[d])) return false;
  }
  return true;
}

}  // namespace tw::ascend
