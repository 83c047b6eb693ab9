#include "analysis/facts.h"

#include <gtest/gtest.h>

#include "analysis/linear.h"
#include "ir/printer.h"
#include "ir/walk.h"
#include "print_expr.h"

namespace tw {
namespace {

class FactsTest : public testing::Test {
 protected:
  FactsTest() {
    Function function;
    function.symbols = {m, k};
    function.assumptions.multiples = {{k, 32}};
    facts = Facts(function, Kernel{});
  }

  Var index(const char* name, const Expr& count) {
    Var var = make_var(name);
    facts.bind_range(var, integer(0), count);
    return var;
  }
  Var index(const char* name, int64_t count) { return index(name, integer(count)); }
  [[nodiscard]] std::string normal(const Expr& expr) const { return to_string(facts.simplify(expr)); }

  Var m = make_var("m");
  /// A multiple of 32.
  Var k = make_var("k");
  /// Any I32.
  Var x = make_var("x");
  Buffer table = make_tile("table", DType::I32, Scope::Global, {8});
  Expr loaded = load(place(table, {integer(0)}));
  Facts facts;
};

TEST_F(FactsTest, SumsHaveOneForm) {
  EXPECT_EQ(facts.simplify(3 + x * 2 + m - x), facts.simplify(m + (x + 5) - 2));
  EXPECT_EQ(normal((x + 1) * 4 - x * 4), "4");
  EXPECT_EQ(facts.simplify((x * 2) * (m * 4)), facts.simplify(m * x * 8));
}

TEST_F(FactsTest, SplitsAndJoinsDigits) {
  const Var a = index("a", 1000);
  const Var b = index("b", 24);
  EXPECT_EQ(facts.simplify((a * 24 + b) / 24), a);
  EXPECT_EQ(facts.simplify((a * 24 + b) % 24), b);
  EXPECT_EQ(facts.simplify((a * 24 + b) / 72), a / 3);
  EXPECT_EQ(facts.simplify((a * 24 + b) % 72), facts.simplify(a % 3 * 24 + b));
  EXPECT_EQ(facts.simplify(x / 4 / 6), x / 24);
  EXPECT_EQ(facts.simplify(x % 24 / 4), x / 4 % 6);
  EXPECT_EQ(facts.simplify(x % 24 % 4), x % 4);
  EXPECT_EQ(facts.simplify(x / 6 * 6 + x % 6), x);
  EXPECT_EQ(facts.simplify(x / 32 * 32 + x / 4 % 8 * 4 + x % 4), x);
}

TEST_F(FactsTest, DoesNotDivideWhatMayWrap) {
  EXPECT_EQ(facts.simplify(x * 6 / 6), x * 6 / 6);
  EXPECT_EQ(facts.simplify(x * 6 % 3), x * 6 % 3);
  EXPECT_EQ(normal(x * 8 % 4), "0");
  EXPECT_FALSE(facts.proves(lt(x, x + 1)));
  EXPECT_TRUE(facts.proves(lt(m, m + 1)));
}

TEST_F(FactsTest, DividesExactlyThroughSnapshotsAndChoices) {
  const Var a = index("a", 100);
  const Var b = index("b", 100);
  const Var v = index("v", 8);
  const Var start = make_var("start");
  facts.bind(start, loaded * 16);
  EXPECT_EQ(facts.multiple(start + a * 24), 8);
  EXPECT_EQ(facts.simplify((start + v) / 8), start / 8);
  EXPECT_EQ(facts.simplify(((a * 8) ^ (b * 8)) / 8), a ^ b);
  EXPECT_EQ(facts.simplify(minimum(a * 8, b * 16) / 8), minimum(a, b * 2));
  EXPECT_EQ(facts.simplify(select(lt(x, 3), a * 8, b * 8) / 8), select(lt(x, 3), a, b));
  EXPECT_EQ(facts.simplify(k / 32 * 32), k);
}

TEST_F(FactsTest, SeesThroughSwizzles) {
  const Var r = index("r", 16);
  const Var t = index("t", 8);
  const Var chunk = index("chunk", 8);
  const Var v = index("v", 8);
  const Expr row = r * 8 + t;
  const Expr column = chunk * 8 + v;
  const Expr expected = facts.simplify(row * 64 + (chunk ^ t) * 8 + v);
  EXPECT_EQ(facts.simplify(row * 64 + ((column / 8) ^ (row % 8)) * 8 + column % 8), expected);
  EXPECT_EQ(facts.range(expected).high, 128 * 64 - 1);

  const Expr offset = row * 64 + column;
  const Expr swizzled = offset ^ binary(Op::Shl, binary(Op::BitAnd, binary(Op::Shr, offset, 6), 7), 3);
  EXPECT_EQ(facts.simplify(swizzled), expected);
}

TEST_F(FactsTest, ProvesMasks) {
  const Var block = index("block", 32);
  const Var i = index("i", 128);
  EXPECT_TRUE(facts.proves(both(le(0, block * 128 + i), lt(block * 128 + i, 4096))));
  EXPECT_FALSE(facts.proves(lt(block * 128 + i, 4095)));

  const Var row = index("row", ceil_div(m, 128));
  EXPECT_TRUE(facts.proves(lt(row * 128, m)));
  EXPECT_FALSE(facts.proves(lt(row * 128 + i, m)));

  const Var step = index("step", ceil_div(k, 32));
  EXPECT_TRUE(facts.proves(lt(step * 32 + index("j", 32), k)));
  const Var whole = index("whole", m / 64);
  EXPECT_TRUE(facts.proves(lt(whole * 64 + index("j", 64), m)));
}

TEST_F(FactsTest, UsesConditionsThatReadNoMemory) {
  const Var i = index("i", 128);
  EXPECT_EQ(facts.simplify(select(lt(i, m), minimum(i, m - 1), x)), select(lt(i, m), i, x));
  facts.assume(both(lt(i + 4, m), lt(loaded, 5)));
  EXPECT_TRUE(facts.proves(lt(i, m)));
  EXPECT_FALSE(facts.proves(lt(loaded, 5)));

  const Var snapshot = make_var("snapshot");
  facts.bind(snapshot, loaded);
  EXPECT_FALSE(facts.proves(eq(snapshot, loaded)));
  EXPECT_FALSE(facts.proves(lt(index("j", loaded), loaded)));

  const Var inside = make_var("inside", DType::Bool);
  facts.bind(inside, lt(x, 7));
  facts.assume(negation(inside));
  EXPECT_EQ(facts.range(x).low, 7);
}

TEST_F(FactsTest, DropsTheLaneFromAlignedComparisons) {
  const Var a = index("a", 1000);
  const Var b = index("b", 1000);
  const Var v = index("v", 8);
  EXPECT_EQ(facts.simplify(lt(a * 8 + v, b * 8)), lt(a, b));
  EXPECT_EQ(facts.simplify(lt(a * 8 + v, 3000)), lt(a, 375));
  EXPECT_FALSE(uses(facts.simplify(lt(a * 8 + v, k)), v));
  EXPECT_FALSE(uses(facts.simplify(both(le(0, loaded * 64 + v), lt(loaded * 64 + v, k))), v));
  EXPECT_TRUE(uses(facts.simplify(lt(a * 8 + v, m)), v));
}

TEST_F(FactsTest, BoundsSlices) {
  const Expr low = index("block", ceil_div(m, 64)) * 64;
  const Expr high = minimum(low + 64, m);
  const Var i = index("i", 64);
  EXPECT_EQ(facts.range(high - low).high, 64);
  EXPECT_TRUE(facts.proves(lt(0, high - low)));
  EXPECT_EQ(facts.simplify(lt(low + i, high)), facts.simplify(lt(low + i, m)));
}

TEST_F(FactsTest, WidensOnlyWhatCannotWrap) {
  const Var a = index("a", 1000);
  EXPECT_EQ(facts.simplify(cast(DType::I64, a * 8 + 3)), cast(DType::I64, a) * 8 + 3);
  EXPECT_EQ(facts.simplify(cast(DType::I64, x + 3)), cast(DType::I64, x + 3));
  EXPECT_EQ(facts.simplify(cast(DType::I32, cast(DType::I64, x))), x);
  EXPECT_TRUE(facts.proves(lt(cast(DType::I64, index("i", m)), cast(DType::I64, m))));
}

TEST_F(FactsTest, DividesBySymbols) {
  const Expr columns = ceil_div(m, 128);
  const Var column = index("column", columns);
  EXPECT_EQ(facts.simplify(column % columns), column);
  EXPECT_TRUE(facts.proves(lt(x % columns * 128, m)));
}

TEST_F(FactsTest, LeavesFloatsAndExternCallsAlone) {
  const Var f = make_var("f", DType::F32);
  const Expr call = call_extern(DType::I32, "next", {});
  for (const Expr& expr : {f * real(0), f - f, (f + real(1)) + real(2), negation(lt(f, real(1))), call - call}) {
    EXPECT_EQ(facts.simplify(expr), expr);
  }
}

TEST_F(FactsTest, SimplifiesInsideVectorsAndPlaces) {
  const Var a = index("a", 2);
  const Expr lanes = ramp(a * 8 / 2, integer(1), 4);
  EXPECT_EQ(facts.simplify(place(table, {lanes}, lt(a, 2))), place(table, {ramp(a * 4, integer(1), 4)}));
  EXPECT_EQ(facts.range(lanes).high, 7);
}

TEST_F(FactsTest, HandlesSharedSubtreesAndLongChains) {
  Expr doubled = x;
  for (int i = 0; i < 200; ++i) doubled = minimum(doubled, m) + maximum(doubled, k);
  EXPECT_TRUE(uses(facts.simplify(doubled), x));

  Var last = index("first", 10);
  for (int i = 0; i < 5000; ++i) {
    const Var next = make_var("next");
    facts.bind(next, last + 1);
    last = next;
  }
  EXPECT_EQ(facts.range(last).high, 5009);
}

TEST_F(FactsTest, FindsAffineForms) {
  const Affine affine = affine_in((x + m) * 3 - x + 1, x).value_or(Affine{});
  EXPECT_EQ(affine.coefficient, 2);
  EXPECT_EQ(affine.base, m * 3 + 1);
  EXPECT_FALSE(affine_in(x / 2, x));
  EXPECT_FALSE(affine_in(x * m, x));
}

}  // namespace
}  // namespace tw
