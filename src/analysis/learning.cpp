// How definitions and conditions become knowledge. Nothing is recorded about an expression that reads memory, since a
// later statement may read another value there.

#include <algorithm>

#include "analysis/simplifier.h"

namespace tw {
namespace {

/// Only the newest are kept, which bounds the cost of a proof.
constexpr size_t kMaxRelations = 8;
constexpr int kMaxConditionSteps = 256;

bool reads_memory(const Sum& sum) {
  return std::ranges::any_of(sum.terms, [](const Term& term) { return term.atom->reads_memory; });
}

class Learner {
 public:
  explicit Learner(Simplifier& simplifier)
      : simplifier_(simplifier), bounds_(simplifier.bounds()), knowledge_(bounds_.knowledge()) {}

  [[nodiscard]] const Knowledge& knowledge() const { return knowledge_; }

  /// Requires: the condition is in normal form.
  void assume(const Expr& condition) {
    if (condition->lanes != 1 || is_constant(condition) || --steps_left_ < 0) return;
    const std::vector<Expr>& args = condition->args;
    if (condition->op == Op::And) {
      for (const Expr& arg : args) assume(arg);
      return;
    }
    if (condition->op == Op::Not && args[0]->op == Op::Or) {
      for (const Expr& arg : args[0]->args) assume(simplifier_.simplify(negation(arg)));
      return;
    }
    if (condition->reads_memory) return;
    narrow(condition, Values::exactly(1));
    narrow(simplifier_.simplify(negation(condition)), Values::exactly(0));

    const bool negated = condition->op == Op::Not;
    if (const Record* record = bounds_.knowledge().find(negated ? args[0] : condition); record && record->definition) {
      assume(simplifier_.simplify(negated ? negation(record->definition) : record->definition));
    }
    if (args.size() == 2 && is_integer(args[0]->dtype)) assume_comparison(condition);
  }

  /// The sum is never negative.
  void relate(const Sum& sum) {
    if (reads_memory(sum)) return;
    const auto shared = std::make_shared<const Sum>(sum);
    for (const auto& [atom, coefficient] : sum.terms) {
      Record record = record_of(atom);
      Sum others = sum;
      others.add(atom, -coefficient);
      const Wide slack = wide::floor_div(bounds_.values(others).high, wide::abs(coefficient));
      Values allowed = Values::of_type(atom->dtype);
      (coefficient > 0 ? allowed.low : allowed.high) = coefficient > 0 ? -slack : slack;
      record.values = record.values.intersect(allowed);
      if (sum.terms.size() > 1) record.relations.insert(record.relations.begin(), shared);
      if (record.relations.size() > kMaxRelations) record.relations.pop_back();
      knowledge_.set(atom, std::move(record));
    }
  }

 private:
  void assume_comparison(const Expr& comparison) {
    const Expr& left = comparison->args[0];
    if (comparison->op == Op::Lt || comparison->op == Op::Le) {
      relate(ordering_gap(bounds_, comparison).negated().plus(-1));
      return;
    }
    const Sum gap = bounds_.exact(left).minus(bounds_.exact(comparison->args[1]));
    if (comparison->op == Op::Eq) {
      relate(gap);
      relate(gap.negated());
      if (const Wide modulus = constant_divisor(left, Op::FloorMod); modulus != 0 && is_int(comparison->args[1], 0)) {
        narrow(left->args[0],
               Values{wide::lowest(left->dtype), wide::highest(left->dtype), modulus}.wrapped(left->dtype));
      }
    } else if (comparison->op == Op::Ne) {
      if (bounds_.values(gap).low == 0) relate(gap.plus(-1));
      if (bounds_.values(gap).high == 0) relate(gap.negated().plus(-1));
    }
  }

  Record record_of(const Expr& expr) {
    const Record* record = knowledge_.find(expr);
    return record != nullptr ? *record : Record{Values::of_type(expr->dtype), {}, {}};
  }

  void narrow(const Expr& expr, const Values& values) {
    Record record = record_of(expr);
    record.values = record.values.intersect(values);
    knowledge_.set(expr, std::move(record));
  }

  Simplifier& simplifier_;
  Bounds& bounds_;
  Knowledge knowledge_;
  int steps_left_ = kMaxConditionSteps;
};

}  // namespace

Knowledge with_condition(Simplifier& simplifier, const Expr& condition) {
  Learner learner(simplifier);
  learner.assume(simplifier.simplify(condition));
  return learner.knowledge();
}

Knowledge with_value(Simplifier& simplifier, const Var& var, const Expr& value) {
  Bounds& bounds = simplifier.bounds();
  const Expr normal = simplifier.simplify(value);
  Record record{bounds.values(normal), {}, {}};
  if (var->dtype == DType::Bool && !normal->reads_memory) record.definition = normal;
  if (is_scalar_integer(var) && !normal->reads_memory) {
    const Sum gap = Sum::of(var).minus(bounds.exact(normal));
    record.relations = {std::make_shared<const Sum>(gap), std::make_shared<const Sum>(gap.negated())};
  }
  Knowledge knowledge = bounds.knowledge();
  knowledge.set(var, std::move(record));
  return knowledge;
}

Knowledge with_range(Simplifier& simplifier, const Var& var, const Expr& begin, const Expr& end) {
  Bounds& bounds = simplifier.bounds();
  const Expr first = simplifier.simplify(begin);
  const Expr limit = simplifier.simplify(end);
  const Wide low = bounds.values(first).low;
  Knowledge knowledge = bounds.knowledge();
  knowledge.set(var, {Values{low, std::max(low, bounds.values(limit).high - 1), 1}.wrapped(var->dtype), {}, {}});
  if (is_constant(first) && is_constant(limit)) return knowledge;

  Simplifier inside(std::move(knowledge));
  Learner learner(inside);
  if (!is_constant(first)) learner.relate(Sum::of(var).minus(bounds.exact(first)));
  if (!is_constant(limit)) learner.relate(bounds.exact(limit).minus(Sum::of(var)).plus(-1));
  return learner.knowledge();
}

}  // namespace tw
