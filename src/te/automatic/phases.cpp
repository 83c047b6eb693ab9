#include "te/automatic/phases.h"

#include "te/automatic/kernels.h"

namespace tw::te::automatic {
namespace {

/// This bounds the code of a kernel.
constexpr int64_t kMostPhases = 36;

/// The divisor of a remainder of `var` that the stage compares with a constant, or 1.
int64_t period_of(const Stage& stage, const Var& var) {
  int64_t period = 1;
  for (const Expr& value : stage.values) {
    visit(value, [&](const Expr& part) {
      if (part->op != Op::Eq || !as_int(part->args[1])) return;
      const Expr& remainder = part->args[0];
      if (remainder->op == Op::FloorMod && remainder->args[0] == var)
        period = std::max(period, as_int(remainder->args[1]).value_or(1));
    });
  }
  return period;
}

}  // namespace

Phases::Phases(const Group& group, bool unrolls) : group_(group) {
  for (const Axis& axis : group.axes) {
    const bool may_unroll = unrolls && group.row.empty() && axis != group.axes.back() && is_constant({axis});
    const int64_t period = may_unroll ? period_of(group.first(), axis->var) : 1;
    if (period == 1 || period > kMostPhases / count()) {
      axes_.push_back(axis);
      continue;
    }
    Expr turn = integer(0, axis->var->dtype);
    if (const Expr turns = (axis->extent - 1) / period + 1; !is_int(turns, 1))
      turn = axes_.emplace_back(make_axis(axis->var->name, turn, turns, axis->kind))->var;
    cycles_.push_back({axis, period, turn});
  }
}

int64_t Phases::count() const {
  int64_t count = 1;
  for (const Cycle& cycle : cycles_) count *= cycle.period;
  return count;
}

Block Phases::body(const Expr& inside) const {
  if (cycles_.empty()) return point_body(group_, inside);
  const Span& span = group_.first().span;
  Block block;
  Block stores;
  Substitution names;
  const auto named = [&](const Expr& value) {
    if (value->args.empty()) return value;
    const auto [found, is_new] = names.emplace(value, make_var("part", value->dtype));
    if (is_new) block.push_back(make_stmt(Let{found->second, value}, span));
    return found->second;
  };
  for (int64_t number = 0; number < count(); ++number) {
    Substitution digits;
    Substitution values;
    Expr exists = inside;
    int64_t weight = count();
    for (const auto& [axis, period, turn] : cycles_) {
      weight /= period;
      const Expr phase = integer(number / weight % period, axis->var->dtype);
      digits[axis->var % period] = phase;
      digits[axis->var / period] = turn;
      values[axis->var] = turn * period + phase;
      exists = both(exists, lt(values[axis->var], axis->extent));
    }
    const auto in_phase = [&](const Expr& expr) {
      return substitute(rewrite(expr, [&](const Expr& part) { return digits.contains(part) ? digits.at(part) : part; }),
                        values);
    };
    for (const Member& member : group_.members) {
      for (size_t i = 0; i < member.results.size(); ++i) {
        values[member.results[i]] = named(rewrite(in_phase(member.stage.values[i]), [&](const Expr& part) {
          return part->op != Op::Place && is_float(part->dtype) ? named(part) : part;
        }));
      }
    }
    append(stores, substitute(store_results(group_, false, exists), values));
  }
  append(block, stores);
  return block;
}

}  // namespace tw::te::automatic
