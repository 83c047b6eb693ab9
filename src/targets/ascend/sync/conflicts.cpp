#include "targets/ascend/sync/conflicts.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/sum.h"

namespace tw::ascend {
namespace {

/// Stands for a row stride that is known only at run time.
constexpr Wide kFarApart = Wide{1} << 32;
/// No sum of a few products with 64-bit bounds overflows.
constexpr Wide kLargestFactor = Wide{1} << 52;

bool is_argument(const Function& function, const Buffer& buffer) {
  return std::ranges::find(function.parameters, Parameter(buffer)) != function.parameters.end();
}

/// Bounds the distance between two indices. Those that wrap around and land inside a buffer again are not considered.
class IndexDistance {
 public:
  /// `moved` is the loop that has moved on, or null. Unless it is 0, `row_stride` stands for its run-time strides.
  IndexDistance(const Outline& outline, size_t same_steps, const OutlineNode* moved, Wide row_stride)
      : outline_(outline), same_steps_(same_steps), moved_(moved), row_stride_(row_stride) {}

  /// How far the index advances with each step of `moved`.
  [[nodiscard]] Wide pace_of(const Expr& index) const {
    Sum sum;
    gather(index, 1, sum);
    return sum.coefficient_of(moved_->var);
  }

  /// Adds the earlier index with the sign -1, and the later with +1.
  void add(const Expr& index, const Facts& facts, int sign) {
    Sum sum;
    gather(index, sign, sum);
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

  void gather(const Expr& expr, Wide factor, Sum& sum) const {
    const std::vector<Expr>& args = expr->args;
    if (const std::optional<int64_t> known = as_int(expr)) {
      sum.constant += factor * *known;
    } else if (expr->op == Op::Add || expr->op == Op::Sub) {
      gather(args[0], factor, sum);
      gather(args[1], expr->op == Op::Sub ? -factor : factor, sum);
    } else if (expr->op == Op::Cast && args[0]->dtype == DType::I32 && expr->dtype == DType::I64) {
      gather(args[0], factor, sum);
    } else {
      for (size_t side = 0; expr->op == Op::Mul && side < 2; ++side) {
        const Wide scaled = factor * scale_of(args[side], args[1 - side]);
        if (scaled == 0 || wide::abs(scaled) > kLargestFactor) continue;
        gather(args[1 - side], scaled, sum);
        return;
      }
      sum.add(expr, factor);
    }
  }

  /// The number that `scale` stands for in a product with `other`, or 0.
  [[nodiscard]] Wide scale_of(const Expr& scale, const Expr& other) const {
    if (const std::optional<int64_t> known = as_int(scale)) return *known;
    return row_stride_ != 0 && outline_.depth_of(scale) == 0 && uses(other, moved_->var) ? row_stride_ : 0;
  }

  const Outline& outline_;
  size_t same_steps_;
  const OutlineNode* moved_;
  Wide row_stride_;
  /// The terms that have one value at both times.
  Sum shared_;
  Wide low_ = 0;
  Wide high_ = 0;
};

/// What to take a run-time stride for, where two parameters are one tensor and so have one stride: the other index's
/// pace if that is constant. It is 0, for unknown, if that index does not advance.
Wide common_row_stride(const Outline& outline, const OutlineNode& moved, const Expr& a, const Expr& b) {
  const IndexDistance probe(outline, 0, &moved, kFarApart);
  const Wide slower = std::min(wide::abs(probe.pace_of(a)), wide::abs(probe.pace_of(b)));
  return std::min(slower, kFarApart);
}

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
    const Wide row_stride =
        are_twins && loop != nullptr ? common_row_stride(outline, *moved, a.corner[d], b.corner[d]) : 0;
    IndexDistance distance(outline, same_steps, loop != nullptr ? moved : nullptr, row_stride);
    distance.add(a.corner[d], first.facts, -1);
    distance.add(b.corner[d], second.facts, 1);
    if (distance.separates(first.facts, a.extents[d], b.extents[d])) return false;
  }
  return true;
}

}  // namespace tw::ascend
