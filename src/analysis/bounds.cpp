#include "analysis/bounds.h"

#include <algorithm>
#include <functional>

namespace tw {
namespace {

/// Limits on coefficients that keep every computation inside a `Wide`.
constexpr Wide kMaxCoefficient = wide::power_of_two(44);
constexpr Wide kMaxRelationCoefficient = wide::power_of_two(31);
constexpr Wide kUnbounded = wide::power_of_two(120);

bool is_small(const Sum& sum) {
  return wide::abs(sum.constant) <= wide::power_of_two(80) && std::ranges::all_of(sum.terms, [](const Term& term) {
           return wide::abs(term.coefficient) <= kMaxRelationCoefficient;
         });
}

bool shares_another_atom(const Sum& a, const Sum& b, const Expr& atom) {
  return std::ranges::any_of(a.terms,
                             [&](const Term& term) { return term.atom != atom && b.coefficient_of(term.atom) != 0; });
}

template <class Function>
Values at_corners(const Values& a, const Values& b, Function f) {
  const auto [low, high] = std::minmax({f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)});
  return {low, high, 1};
}

Values product_values(const Values& a, const Values& b) {
  const Wide limit = wide::power_of_two(63);
  Values result = a.high <= limit && b.high <= limit ? at_corners(a, b, std::multiplies<>()) : Values{0, kUnbounded, 1};
  result.multiple = a.multiple * b.multiple;
  return result;
}

Values bitwise_values(Op op, const Values& a, const Values& b) {
  const Wide span = wide::power_above(std::max({a.high, b.high, -a.low - 1, -b.low - 1}));
  Values result{a.low < 0 || b.low < 0 ? -span : 0, span - 1, wide::lowest_bit(a.multiple | b.multiple)};
  if (op != Op::BitAnd) return result;
  result.multiple = std::max(wide::lowest_bit(a.multiple), wide::lowest_bit(b.multiple));
  for (const Values& operand : {a, b}) {
    if (operand.low >= 0) result = {0, std::min(result.high, operand.high), result.multiple};
  }
  return result;
}

}  // namespace

Values Bounds::values(const Expr& expr) {
  if (is_constant(expr)) return Values::exactly(wide::value_of(expr)).wrapped(expr->dtype);
  // A relation may lead back to this expression, which then sees its type's range.
  const auto [entry, is_new] = values_.try_emplace(expr);
  Values& result = entry->second;
  if (!is_new) return result;
  const Record* record = knowledge_.find(expr);
  result = record != nullptr ? record->values : Values::of_type(expr->dtype);
  if (expr->op != Op::Var && is_integer(expr->dtype)) result = derive(expr).wrapped(expr->dtype).intersect(result);
  return result;
}

Values Bounds::derive(const Expr& expr) {
  if (is_linear_step(expr)) return values(linear(expr));
  const std::vector<Expr>& args = expr->args;
  switch (expr->op) {
    case Op::Broadcast:
      return values(args[0]);
    case Op::Ramp: {
      const Values base = values(args[0]);
      const Values step = product_values(values(args[1]), {0, expr->lanes - 1, 1});
      return {base.low + step.low, base.high + step.high, wide::gcd(base.multiple, step.multiple)};
    }
    case Op::Cast:
      return is_float(args[0]->dtype) ? Values::of_type(expr->dtype) : values(args[0]);
    case Op::Select:
      return values(args[1]).unite(values(args[2]));
    case Op::Abs: {
      const Values a = values(args[0]);
      return {0, std::max(-a.low, a.high), a.multiple};
    }
    case Op::Popcount:
    case Op::CountLeadingZeros:
      return {0, bits(args[0]->dtype), 1};
    case Op::Place:
    case Op::Load:
    case Op::Extern:
      return Values::of_type(expr->dtype);
    default:
      return args.size() == 2 ? derive_binary(expr) : Values::of_type(expr->dtype);
  }
}

Values Bounds::derive_binary(const Expr& expr) {
  const Values a = values(expr->args[0]);
  const Values b = values(expr->args[1]);
  const Wide common = wide::gcd(a.multiple, b.multiple);
  const Values unknown = Values::of_type(expr->dtype);
  switch (expr->op) {
    case Op::Mul:
      return product_values(a, b);
    case Op::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high), common};
    case Op::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high), common};
    case Op::FloorDiv: {
      if (b.low <= 0) return unknown;
      Values result = at_corners(a, b, wide::floor_div);
      if (b.low == b.high && a.multiple % b.low == 0) result.multiple = a.multiple / b.low;
      return result;
    }
    case Op::FloorMod:
      return b.low <= 0 ? unknown : Values{0, a.low >= 0 ? std::min(a.high, b.high - 1) : b.high - 1, common};
    case Op::TruncDiv:
      return b.low <= 0 ? unknown : at_corners(a, b, std::divides<>());
    case Op::TruncMod:
      return b.low <= 0 ? unknown : Values{1 - b.high, b.high - 1, common};
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
      return bitwise_values(expr->op, a, b);
    case Op::Shl:
      if (!b.within(0, std::min(bits(expr->dtype), 62) - 1)) return unknown;
      return product_values(a, {Wide{1} << b.low, Wide{1} << b.high, Wide{1} << b.low});
    case Op::Shr:
      return {std::min<Wide>(a.low, 0), std::max<Wide>(a.high, 0), 1};
    default:
      return unknown;
  }
}

Wide Bounds::multiple(const Term& term) {
  const Wide size = wide::abs(term.coefficient);
  const Wide whole = size <= kMaxCoefficient ? size * values(term.atom).multiple : size;
  return whole <= INT64_MAX ? whole : size;
}

Values Bounds::interval(const Sum& sum) {
  Values result = Values::exactly(sum.constant);
  for (const Term& term : sum.terms) {
    result.multiple = result.multiple == 1 ? 1 : wide::gcd(result.multiple, multiple(term));
    if (wide::abs(term.coefficient) > kMaxCoefficient) {
      result = {-kUnbounded, kUnbounded, result.multiple};
      continue;
    }
    const Values atom = values(term.atom);
    result.low += term.coefficient * (term.coefficient > 0 ? atom.low : atom.high);
    result.high += term.coefficient * (term.coefficient > 0 ? atom.high : atom.low);
  }
  return result;
}

struct Bounds::Search {
  static constexpr int kDepth = 4;
  /// The search stops at a bound this low.
  Wide goal = -kUnbounded;
  int steps_left = 40;
};

Values Bounds::values(const Sum& sum) {
  Values result = interval(sum);
  const auto is_related = [&](const Term& term) {
    return std::ranges::any_of(relations(term.atom),
                               [&](const Sum& relation) { return shares_another_atom(relation, sum, term.atom); });
  };
  if (sum.terms.size() < 2 || std::ranges::none_of(sum.terms, is_related)) return result;
  Search up;
  Search down;
  const Values refined{-upper_bound(sum.negated(), down, Search::kDepth, 0), upper_bound(sum, up, Search::kDepth, 0),
                       result.multiple};
  return refined.low <= refined.high ? refined : result;
}

bool Bounds::proves_negative(const Sum& sum) {
  const Values plain = interval(sum);
  if (plain.high < 0 || plain.low >= 0) return plain.high < 0;
  // Between two multiples of the terms' divisor any constant gives the same answer, and the lowest is easiest to prove.
  const Wide step = std::max<Wide>(interval({sum.terms, 0}).multiple, 1);
  Search search{.goal = -1};
  return upper_bound(sum.plus(-wide::floor_mod(sum.constant, step)), search, Search::kDepth, 2) < 0;
}

// Fourier-Motzkin elimination on a budget. Adding a relation, which is never negative, can only raise the sum; one is
// chosen that cancels an atom. A step that cancels nothing else is a guess, and only `guesses` of them are made.
Wide Bounds::upper_bound(const Sum& sum, Search& search, int depth, int guesses) {
  Wide best = interval(sum).high;
  if (depth == 0 || !is_small(sum)) return best;
  const auto bound_of = [&](const Sum& next, int guesses_left) {
    --search.steps_left;
    return upper_bound(next, search, depth - 1, guesses_left);
  };
  for (const bool guessing : {false, true}) {
    if (guessing && guesses == 0) break;
    for (const auto& [atom, coefficient] : sum.terms) {
      for (const Sum& relation : relations(atom)) {
        if (best <= search.goal || search.steps_left <= 0) return best;
        const Wide weight = relation.coefficient_of(atom);
        if ((weight < 0) != (coefficient > 0) || shares_another_atom(relation, sum, atom) == guessing) continue;
        if (guessing && atom->op == Op::FloorDiv && wide::abs(weight) > wide::abs(coefficient)) continue;
        const Wide common = wide::gcd(weight, coefficient);
        Sum next;
        next.add(sum, wide::abs(weight) / common);
        next.add(relation, wide::abs(coefficient) / common);
        const Wide bound = bound_of(next, guesses - (guessing ? 1 : 0));
        if (bound < kUnbounded / 2) best = std::min(best, wide::floor_div(bound, wide::abs(weight) / common));
      }
    }
  }
  // A maximum is bounded only if both of its cases are.
  for (const auto& [atom, coefficient] : sum.terms) {
    if (best <= search.goal || search.steps_left <= 0) break;
    if (atom->op != (coefficient > 0 ? Op::Max : Op::Min)) continue;
    Wide worst = -kUnbounded;
    for (const Expr& operand : atom->args) {
      Sum next = sum;
      next.add(atom, -coefficient);
      const Sum value = exact(operand);
      if (!is_small(value)) return best;
      next.add(value, coefficient);
      worst = std::max(worst, bound_of(next, guesses));
    }
    best = std::min(best, worst);
  }
  return best;
}

const std::vector<Sum>& Bounds::relations(const Expr& atom) {
  const auto [entry, is_new] = relations_.try_emplace(atom);
  std::vector<Sum>& cached = entry->second;
  if (!is_new) return cached;
  std::vector<Sum> found;
  if (const Record* record = knowledge_.find(atom)) {
    for (const auto& relation : record->relations) found.push_back(*relation);
  }
  const Sum self = Sum::of(atom);
  if (const Wide divisor = constant_divisor(atom, Op::FloorDiv)) {
    Sum remainder = exact(atom->args[0]);
    remainder.add(atom, -divisor);
    found.push_back(remainder.negated().plus(divisor - 1));
    found.push_back(std::move(remainder));
  } else if (atom->op == Op::FloorMod && !is_constant(atom->args[1]) && values(atom->args[1]).low > 0) {
    found.push_back(exact(atom->args[1]).minus(self).plus(-1));
  } else if (atom->op == Op::Min || atom->op == Op::Max) {
    for (const Expr& operand : atom->args) {
      found.push_back(atom->op == Op::Min ? exact(operand).minus(self) : self.minus(exact(operand)));
    }
  }
  std::erase_if(found, [](const Sum& relation) { return relation.terms.size() < 2 || !is_small(relation); });
  return cached = std::move(found);
}

void Bounds::gather(const Expr& expr, Wide factor, Sum& sum) {
  const DType dtype = expr->dtype;
  if (is_constant(expr)) {
    sum.constant = wide::wrap(sum.constant + factor * wide::wrap(wide::value_of(expr), dtype), dtype);
    return;
  }
  if (is_linear_step(expr)) {
    for_each_addend(expr, factor, [&](const Expr& addend, Wide scale) { gather(addend, scale, sum); });
    return;
  }
  // Arithmetic is not moved into types narrower than an index, where it would cost more.
  if (expr->op == Op::Cast && is_integer(expr->args[0]->dtype) && bits(dtype) >= 32) {
    const Expr& source = expr->args[0];
    Sum inner = bits(source->dtype) >= bits(dtype) ? linear(source) : exact(source);
    if (std::ranges::all_of(inner.terms, [&](const Term& term) { return values(term.atom).fit(dtype); })) {
      inner.wrap(dtype);
      for (const auto& [atom, coefficient] : inner.terms) {
        const Wide scale = wide::wrap(factor * coefficient, dtype);
        if (atom->dtype == dtype) {
          gather(atom, scale, sum);
        } else {
          sum.add(atom, scale);
        }
      }
      sum.constant = wide::wrap(sum.constant + factor * inner.constant, dtype);
      return;
    }
  }
  sum.add(expr, factor);
}

Sum Bounds::linear(const Expr& expr) {
  Sum sum;
  gather(expr, 1, sum);
  sum.wrap(expr->dtype);
  return sum;
}

Sum Bounds::exact(const Expr& expr) {
  if (is_constant(expr)) return {{}, wide::value_of(expr)};
  const DType dtype = expr->dtype;
  Sum sum = linear(expr);
  if (sum.is_atom() || interval(sum).fit(dtype)) return sum;

  const Wide period = wide::power_of_two(bits(dtype));
  const Values range = values(sum);
  const Wide turns = wide::floor_div(range.low - wide::lowest(dtype), period);
  if (turns == wide::floor_div(range.high - wide::lowest(dtype), period)) return sum.plus(-turns * period);

  // However `row * 64` wraps, adding less than 64 to it cannot.
  std::optional<Split> parts = split(sum, period / 4);
  if (!parts || parts->high.terms.empty()) return Sum::of(expr);
  parts->low.add(parts->high.to_expr(dtype), 1);
  return parts->low;
}

std::optional<Split> Bounds::split(const Sum& sum, Wide period) {
  std::vector<Wide> steps;
  steps.reserve(sum.terms.size());
  for (const Term& term : sum.terms) steps.push_back(wide::gcd(multiple(term), period));
  std::vector<Wide> candidates = steps;
  std::ranges::sort(candidates, std::greater<>());

  Wide granule = 0;
  for (const Wide candidate : candidates) {
    const Wide next = wide::gcd(granule, candidate);
    if (next == granule) continue;
    if (next == 1) break;
    granule = next;
    Split parts{{}, {{}, sum.constant}, granule};
    for (size_t i = 0; i < steps.size(); ++i) {
      (steps[i] % granule == 0 ? parts.high : parts.low).terms.push_back(sum.terms[i]);
    }
    const Values low = values(parts.low);
    const Wide base = low.low - wide::floor_mod(low.low, granule);
    if (low.high >= base + granule) continue;
    parts.high.constant = base;
    parts.low.constant -= base;
    return parts;
  }
  return std::nullopt;
}

}  // namespace tw
