#include "layout/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "layout/presets.h"
#include "support/arithmetic.h"

namespace tw {
namespace {

constexpr int kTrials = 200;

/// For each element that exists, the threads that hold it, once for each register.
using Holders = std::map<Shape, std::multiset<int64_t>>;

Holders holders_of(const Layout& layout) {
  Holders holders;
  for (int64_t thread = 0; thread < count(layout.threads); ++thread) {
    for (int64_t reg = 0; reg < count(layout.registers); ++reg) {
      const Shape element = layout.element(thread, reg);
      if (std::equal(element.begin(), element.end(), layout.shape.begin(), std::less<>()))
        holders[element].insert(thread);
    }
  }
  return holders;
}

/// Every element is on `replicas()` different threads, in one register of each.
void expect_exact_cover(const Layout& layout, int64_t threads) {
  SCOPED_TRACE(to_string(layout));
  ASSERT_EQ(count(layout.threads), threads);
  const Holders holders = holders_of(layout);
  ASSERT_EQ(std::ssize(holders), product(layout.shape));
  for (const auto& [element, holding] : holders) {
    ASSERT_EQ(std::ssize(holding), layout.replicas());
    ASSERT_EQ(std::adjacent_find(holding.begin(), holding.end()), holding.end());
  }
}

/// Each element of `result` is on just the threads that hold something of `source` which `map` sends to it.
template <class Map>
void expect_image(const Layout& source, const Layout& result, const Map& map) {
  SCOPED_TRACE(to_string(source) + " became " + to_string(result));
  std::map<Shape, std::set<int64_t>> expected;
  for (const auto& [element, holding] : holders_of(source))
    expected[map(element)].insert(holding.begin(), holding.end());
  Holders once;
  for (const auto& [element, holding] : expected) once[element].insert(holding.begin(), holding.end());
  EXPECT_EQ(holders_of(result), once);
}

class LayoutProperty : public testing::Test {
 protected:
  int64_t pick(const std::vector<int64_t>& choices) { return choices[random_() % choices.size()]; }

  Shape some_shape() {
    Shape shape(pick({1, 2, 2, 3}));
    for (int64_t& extent : shape) extent = pick({1, 2, 3, 4, 7, 8, 12, 16});
    return shape;
  }

  int64_t some_threads() { return pick({1, 6, 7, 32, 48, 64, 96, 128}); }

  /// An unpadded layout of that rank, whose digits come in any order and are not normalized.
  Layout some_layout(int rank) {
    Layout layout{Shape(rank, 1), {}, {}};
    for (int i = 0; i < 6; ++i) {
      const int axis = static_cast<int>(random_() % (rank + 1)) - 1;
      Digit digit{pick({1, 2, 2, 3, 4}), axis};
      if (axis != kReplicated) {
        digit.stride = layout.shape[axis];
        layout.shape[axis] *= digit.extent;
      }
      Digits& digits = axis == kReplicated || pick({0, 1}) == 0 ? layout.threads : layout.registers;
      digits.insert(pick({0, 1, 1}) == 0 ? digits.begin() : digits.end(), digit);
    }
    return layout;
  }

 private:
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be repeatable.
};

TEST_F(LayoutProperty, BlockedAndWholeLayoutsCoverEveryElement) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Shape shape = some_shape();
    const int64_t threads = some_threads();
    const int axis = static_cast<int>(pick({0, 1, 2}) % std::ssize(shape));
    const Layout spread = blocked(shape, threads, {.axis = axis, .vector = std::gcd(shape[axis], pick({1, 4, 8}))});
    expect_exact_cover(spread, threads);
    EXPECT_EQ(spread.replicas(), 1);
    EXPECT_EQ(spread.is_padded(), count(spread.registers) * threads > product(shape));
    if (product(shape) > 64) continue;
    expect_exact_cover(held_whole(shape, threads), threads);
    EXPECT_TRUE(held_whole(shape, threads).is_held_whole());
  }
}

TEST_F(LayoutProperty, TensorCoreLayoutsCoverEveryElement) {
  for (int trial = 0; trial < kTrials / 4; ++trial) {
    const WarpGrid warps{pick({1, 2, 3, 4}), pick({1, 2}), pick({1, 1, 2})};
    const int64_t threads = 32 * warps.rows * warps.columns * warps.copies;
    const int64_t m = pick({5, 16, 40, 64});
    const int64_t n = pick({3, 8, 24, 32});
    const int64_t packed = pick({1, 2, 4});
    const int64_t k = 8 * packed * pick({1, 2});
    const int k_axis = static_cast<int>(pick({0, 1}));
    const auto with_k = [&](int64_t other) { return k_axis == 0 ? Shape{k, other} : Shape{other, k}; };
    expect_exact_cover(accumulator_layout(m, n, warps), threads);
    expect_exact_cover(left_operand_layout(with_k(m), k_axis, packed, warps), threads);
    expect_exact_cover(right_operand_layout(with_k(n), k_axis, packed, warps), threads);
  }
}

TEST_F(LayoutProperty, DealtElementsGoRoundTheThreads) {
  int found = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t threads = some_threads();
    const std::optional<Layout> layout = dealt(some_shape(), threads);
    if (!layout) continue;
    ++found;
    expect_exact_cover(*layout, threads);
    int64_t number = 0;
    for (const auto& [element, holding] : holders_of(*layout)) {
      ASSERT_EQ(holding, std::multiset<int64_t>{number++ % threads}) << to_string(*layout);
    }
  }
  EXPECT_GT(found, kTrials / 4);
}

TEST_F(LayoutProperty, NormalizingKeepsEveryPosition) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = some_layout(2);
    const Layout normal{layout.shape, normalized(layout.registers), normalized(layout.threads)};
    EXPECT_EQ(normalized(normal.threads), normal.threads);
    EXPECT_TRUE(starts_with(layout.threads, normal.threads));
    for (int64_t thread = 0; thread < count(layout.threads); ++thread) {
      for (int64_t reg = 0; reg < count(layout.registers); ++reg) {
        ASSERT_EQ(normal.element(thread, reg), layout.element(thread, reg)) << to_string(layout);
      }
    }
  }
}

TEST_F(LayoutProperty, MovedElementsStayOnTheirThreads) {
  int found = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    // (i, j) goes to (j / cut, i), or to (j / cut, j % cut * rows + i).
    const Layout layout = some_layout(2);
    const int64_t rows = layout.shape[0];
    const int64_t cut = std::gcd(layout.shape[1], pick({1, 2, 3, 4, 6}));
    const int64_t kept = pick({1, cut});
    const std::optional<Layout> result = moved(layout, {{1, cut, 0, 0, 1}, {0, 1, 0, 1, 1}, {1, 1, kept, 1, rows}},
                                               {layout.shape[1] / cut, kept * rows});
    if (!result) continue;
    ++found;
    expect_image(layout, *result, [&](const Shape& at) { return Shape{at[1] / cut, at[1] % kept * rows + at[0]}; });
  }
  EXPECT_GT(found, kTrials / 2);
}

TEST_F(LayoutProperty, ReducedElementsAreOnEveryThreadThatContributes) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = some_layout(3);
    const int axis = static_cast<int>(pick({0, 1, 2}));
    expect_image(layout, reduced(layout, axis), [&](Shape at) {
      at[axis] = 0;
      return at;
    });
  }
}

TEST_F(LayoutProperty, CompletingCoversAnyShapeAndKeepsTheThreads) {
  for (int trial = 0; trial < kTrials; ++trial) {
    Layout layout = some_layout(2);
    std::erase_if(layout.registers, [&](const Digit& /*digit*/) { return pick({0, 1}) == 0; });
    for (int64_t& extent : layout.shape) extent = std::max<int64_t>(1, extent + pick({-5, -1, 0, 0, 1, 9}));
    layout.threads = normalized(layout.threads);
    const std::optional<Layout> result = completed(layout);
    ASSERT_TRUE(result) << to_string(layout);
    EXPECT_EQ(result.value().threads, layout.threads);
    expect_exact_cover(result.value(), count(layout.threads));
  }
}

TEST(Layout, RefusesWhatDigitsCannotSay) {
  const Layout six{{6}, {}, {{6, 0, 1}}};
  EXPECT_FALSE(moved(six, {{0, 4, 0, 0, 1}}, {2}));
  EXPECT_FALSE(moved(six, {{0, 1, 0, 0, 1}, {0, 1, 0, 1, 1}}, {6, 6}));
  EXPECT_FALSE(completed({{8}, {{4, 0, 1}}, {{4, 0, 2}}}));
  EXPECT_FALSE(dealt({8, 7}, 32));
}

}  // namespace
}  // namespace tw
