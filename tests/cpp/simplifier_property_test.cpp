// Random integer expressions, under random facts, must keep their value when simplified.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "analysis/facts.h"
#include "analysis/sum.h"
#include "ir/printer.h"
#include "ir/walk.h"

namespace tw {
namespace {

using Bindings = std::unordered_map<Expr, Scalar, ExprHash>;

/// Nothing where the value is unspecified.
std::optional<Scalar> run(const Expr& expr, const Bindings& bindings) {
  if (expr->op == Op::Const) return Scalar{expr->dtype, expr->bits};
  if (expr->op == Op::Var) return bindings.at(expr);
  std::vector<Scalar> operands;
  for (const Expr& arg : expr->args) {
    const std::optional<Scalar> operand = run(arg, bindings);
    if (!operand) return std::nullopt;
    if (operands.empty() && expr->op == Op::Select) return run(expr->args[operand->bits != 0 ? 1 : 2], bindings);
    if (operands.empty() && expr->op == (operand->bits != 0 ? Op::Or : Op::And)) return operand;
    operands.push_back(*operand);
  }
  if (expr->op >= Op::FloorDiv && expr->op <= Op::TruncMod && operands[1].bits == 0) return std::nullopt;
  return evaluate(expr->op, expr->dtype, operands);
}

/// A nest of definitions and conditions, and an expression inside it.
class Scenario {
 public:
  explicit Scenario(uint64_t seed) : random_(seed) {
    dtype_ = pick({DType::I32, DType::I32, DType::I32, DType::I32, DType::I64, DType::U32, DType::I8, DType::U64});
    Function function;
    function.symbols = {make_var("n")};
    symbol_multiple_ = pick({1, 1, 8, 24, 32});
    function.assumptions.multiples = {{function.symbols[0], symbol_multiple_}};
    facts = Facts(function, Kernel{});
    vars_ = {function.symbols[0], make_var("x", dtype_)};
    for (int64_t count = between(2, 6); count > 0; --count) add_step();
  }

  Expr number(DType dtype, int depth) {
    if (depth == 0 || between(0, 9) == 0) return leaf(dtype);
    const auto operand = [&] { return number(dtype, depth - 1); };
    const Expr a = operand();
    switch (between(0, 15)) {
      case 0:
      case 1:
      case 2:
        return make(Op::Add, {a, operand()});
      case 3:
        return make(Op::Add, {a * literal(dtype), leaf(dtype)});
      case 4:
        return make(Op::Sub, {a, operand()});
      case 5:
      case 6:
      case 7:
      case 8:
        return make(pick({Op::Mul, Op::FloorDiv, Op::FloorMod}), {a, literal(dtype)});
      case 9:
        return make(pick({Op::Min, Op::Max}), {a, operand()});
      case 10:
        return make(pick({Op::BitXor, Op::BitXor, Op::BitOr, Op::BitAnd}), {a, operand()});
      case 11:
        return make(pick({Op::Mul, Op::FloorDiv, Op::FloorMod, Op::TruncDiv, Op::TruncMod, Op::Shl, Op::Shr}),
                    {a, leaf(dtype)});
      case 12:
        return make(Op::Select, {condition(depth - 1), a, operand()});
      case 13:
        return cast(dtype, number(pick({DType::I32, DType::I64, DType::U32, DType::U8}), depth - 1));
      case 14:
        return digits(a);
      default:
        return make(pick({Op::Neg, Op::Abs, Op::BitNot, Op::Popcount}), {a});
    }
  }

  Expr condition(int depth) {
    const int64_t kind = depth == 0 ? 9 : between(0, 9);
    if (kind == 0) return negation(condition(depth - 1));
    if (kind == 1) return make(pick({Op::And, Op::Or}), {condition(depth - 1), condition(depth - 1)});
    const int64_t other_depth = between(0, depth);
    return make(pick({Op::Lt, Op::Lt, Op::Le, Op::Eq, Op::Ne}),
                {number(dtype_, depth), number(dtype_, static_cast<int>(other_depth))});
  }

  Expr subject() { return between(0, 2) == 0 ? condition(2) : number(dtype_, static_cast<int>(between(2, 4))); }

  /// Values for all variables that satisfy the facts, or nothing if this attempt found none.
  std::optional<Bindings> sample() {
    Bindings values;
    values[vars_[0]] = Scalar::of_int(DType::I32, near_ends(0, kMaxDimension) / symbol_multiple_ * symbol_multiple_);
    const auto any = pick<int64_t>({between(-70, 70), INT32_MAX - between(0, 9), INT32_MIN + between(0, 9), INT64_MAX,
                                    INT64_MIN, static_cast<int64_t>(random_())});
    values[vars_[1]] = Scalar::of_int(dtype_, any);
    for (const Step& step : steps_) {
      const std::optional<Scalar> first = run(step.first, values);
      if (!first || (!step.var && first->bits == 0)) return std::nullopt;
      if (!step.var) continue;
      values[step.var] = *first;
      if (!step.end) continue;
      const std::optional<Scalar> end = run(step.end, values);
      if (!end || end->as_int() <= first->as_int()) return std::nullopt;
      values[step.var] = Scalar::of_int(DType::I32, near_ends(first->as_int(), end->as_int() - 1));
    }
    return values;
  }

  [[nodiscard]] std::string describe() const {
    std::string text = "n is a multiple of " + std::to_string(symbol_multiple_) + "\n";
    for (const Step& step : steps_) {
      text += (step.var ? to_string(step.var) + " = " : "if ") + to_string(step.first);
      text += (step.end ? " up to " + to_string(step.end) : "") + "\n";
    }
    return text;
  }

  Facts facts;

 private:
  /// A condition if `var` is null, a loop if `end` is not, and otherwise a snapshot.
  struct Step {
    Var var;
    Expr first;
    Expr end;
  };

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }

  int64_t near_ends(int64_t low, int64_t high) {
    const int64_t offset = between(0, std::min<int64_t>(high - low, pick({0, 3, 200})));
    return pick({low + offset, low + offset, high - offset, between(low, high)});
  }

  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[random_() % options.size()];
  }

  Expr literal(DType dtype) {
    return integer(pick<int64_t>({1, 2, 2, 3, 4, 4, 6, 7, 8, 8, 8, 16, 24, 32, 64, 128, -1, -8, 1 << 30, INT32_MAX}),
                   dtype);
  }

  Expr leaf(DType dtype) { return between(0, 3) == 0 ? literal(dtype) : cast(dtype, vars_[random_() % vars_.size()]); }

  Expr digits(const Expr& a) {
    const Expr radix = literal(a->dtype);
    const Expr upper = between(0, 1) == 0 ? a / radix : a / radix % literal(a->dtype);
    return upper * radix + a % radix;
  }

  void add_step() {
    const std::string name = "v" + std::to_string(steps_.size());
    Step step;
    const int64_t kind = between(0, 7);
    if (kind == 0) {
      step.first = condition(1);
      facts.assume(step.first);
    } else if (kind == 1) {
      step = {make_var(name, dtype_), number(dtype_, 2), {}};
      facts.bind(step.var, step.first);
    } else {
      step = {make_var(name), kind == 2 ? number(DType::I32, 1) : integer(0), integer(pick({2, 3, 4, 8, 8, 32, 128}))};
      if (kind == 3) step.end = ceil_div(vars_[0], step.end);
      if (kind == 4) step.end = number(DType::I32, 1);
      facts.bind_range(step.var, step.first, step.end);
    }
    if (step.var) vars_.push_back(step.var);
    steps_.push_back(step);
  }

  std::mt19937_64 random_;
  DType dtype_ = DType::I32;
  int64_t symbol_multiple_ = 1;
  std::vector<Var> vars_;
  std::vector<Step> steps_;
};

/// Returns the number of samples that were compared.
int check_subject(Scenario& scenario, const Expr& before) {
  const Expr after = scenario.facts.simplify(before);
  const Interval range = scenario.facts.range(before);
  const int64_t multiple = scenario.facts.multiple(before);
  const auto shown = [&] { return scenario.describe() + to_string(before) + "\nbecame " + to_string(after); };
  // A new scope has an empty cache, so this does not just look up the last answer.
  Facts fresh = scenario.facts;
  fresh.bind(make_var("unused"), integer(0));
  const Expr again = fresh.simplify(after);

  int compared = 0;
  for (int attempt = 0; attempt < 24 && !testing::Test::HasFailure(); ++attempt) {
    const std::optional<Bindings> values = scenario.sample();
    const std::optional<Scalar> expected = values ? run(before, *values) : std::nullopt;
    if (!values || !expected) continue;
    ++compared;
    const Wide whole = wide::value_of(constant(*expected));
    EXPECT_TRUE(run(after, *values) == expected) << shown();
    EXPECT_TRUE(range.low <= expected->as_int() && expected->as_int() <= range.high) << shown();
    EXPECT_TRUE(multiple == 0 ? whole == 0 : whole % multiple == 0) << shown() << "\nmultiple " << multiple;
    EXPECT_TRUE(again == after) << shown() << "\nand then " << to_string(again);
  }
  return compared;
}

TEST(SimplifierProperty, KeepsValuesRangesAndMultiplesAndIsIdempotent) {
  constexpr uint64_t kScenarios = 1500;
  // `--gtest_repeat` goes on to further seeds.
  static uint64_t seed = 0;
  int compared = 0;
  for (const uint64_t end = seed + kScenarios; seed < end; ++seed) {
    Scenario scenario(seed);
    for (int i = 0; i < 8 && !HasFailure(); ++i) compared += check_subject(scenario, scenario.subject());
    if (HasFailure()) FAIL() << "seed " << seed++;
  }
  EXPECT_GT(compared, 100000);
}

}  // namespace
}  // namespace tw
