// The errors of the transcendental functions of F32, against the C library in double precision.

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "support/error.h"
#include "targets/cpu/compile.h"
#include "targets/llvm/machine.h"

namespace tw {
namespace {

struct Bound {
  Op op;
  double ulp;
};

/// As docs/cpu.md states them.
constexpr Bound kBounds[] = {
    {Op::Exp, 1.5},    {Op::Exp2, 1.5},   {Op::Log, 1.5},    {Op::Log2, 2},     {Op::Tanh, 2},     {Op::Erf, 2},
    {Op::Rsqrt, 1.5},  {Op::Exp10, 0.51}, {Op::Expm1, 0.51}, {Op::Log10, 0.51}, {Op::Log1p, 0.51}, {Op::Pow, 0.51},
    {Op::Sin, 0.51},   {Op::Cos, 0.51},   {Op::Tan, 0.51},   {Op::Asin, 0.51},  {Op::Acos, 0.51},  {Op::Atan, 0.51},
    {Op::Atan2, 0.51}, {Op::Sinh, 0.51},  {Op::Cosh, 0.51},
};

constexpr int64_t kBatch = 1 << 16;
using Batch = std::vector<float>;

/// One operation on a batch, as vectors.
class BatchKernel {
 public:
  BatchKernel(Op op, const std::string& arch) {
    Function function{.name = "math"};
    const Var i = make_var("i");
    const auto element = [&](const char* name) {
      const Buffer array = make_buffer(name, DType::F32, Scope::Global, {integer(kBatch)});
      function.parameters.emplace_back(array);
      return place(array, {i});
    };
    std::vector<Expr> args = {load(element("x")), load(element("y"))};
    args.resize(info(op).arity);
    const Stmt store = make_stmt(Store{element("result"), make(op, args)});
    function.kernels = {{.name = "math",
                         .grid = {integer(1)},
                         .block_vars = {make_var("b")},
                         .threads = 1,
                         .thread = make_var("t"),
                         .body = {make_stmt(Parallel{{i}, {integer(kBatch)}, {store}})}}};
    function.assumptions.disjoint = true;
    Context context;
    const cpu::Compiled compiled = cpu::compile(function, context, arch);
    loaded_ = cpu::load(compiled.object, compiled.symbols);
  }

  Batch operator()(const Batch& x, const Batch& y) const {
    Batch result(kBatch);
    const uint64_t slots[] = {reinterpret_cast<uint64_t>(x.data()), reinterpret_cast<uint64_t>(y.data()),
                              reinterpret_cast<uint64_t>(result.data())};
    const int64_t grid[] = {1, 1, 1};
    loaded_.kernels[0].entry(slots, grid, 0, 1, nullptr);
    return result;
  }

 private:
  cpu::Loaded loaded_;
};

double exact(Op op, float x, float y) {
  const Scalar operands[] = {Scalar::of_float(DType::F64, x), Scalar::of_float(DType::F64, y)};
  return evaluate(op, DType::F64, std::span(operands, info(op).arity)).as_float();
}

/// Infinite unless NaN, infinities, exact zeros and signs agree.
double error_in_ulp(float actual, double expected) {
  if (std::isnan(expected)) return std::isnan(actual) ? 0 : INFINITY;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(expected)) return INFINITY;
  if (expected == 0 || std::isinf(static_cast<float>(expected))) {
    return actual == static_cast<float>(expected) ? 0 : INFINITY;
  }
  return std::ldexp(std::abs(actual - expected), 23 - std::max(std::ilogb(expected), -126));
}

testing::AssertionResult within(const Bound& bound, const BatchKernel& code, const Batch& x, const Batch& y) {
  const Batch actual = code(x, y);
  for (int64_t i = 0; i < kBatch; ++i) {
    const double error = error_in_ulp(actual[i], exact(bound.op, x[i], y[i]));
    if (error <= bound.ulp) continue;
    return testing::AssertionFailure() << fmt::format("{} of {}, {} gave {}, which is off by {} ULP",
                                                      info(bound.op).name, x[i], y[i], actual[i], error);
  }
  return testing::AssertionSuccess();
}

/// Limits, the places where a formula changes, a near multiple of pi/2, and their neighbours.
Batch edge_values() {
  Batch values;
  for (const float size :
       {0.F,   FLT_TRUE_MIN, FLT_MIN,    0.5F,       0.625F,     0.70710678F,    0.875F,     1.F,      2.F,
        3.F,   4.F,          1.5707964F, 38.531839F, 88.722839F, 89.415985F,     103.97208F, 126.F,    128.F,
        149.F, 150.F,        0x1p20F,    0x1p23F,    0x1p24F,    0x1.f37c8ap95F, FLT_MAX,    INFINITY, NAN}) {
    for (const float value : {size, -size}) {
      values.insert(values.end(), {value, std::nextafter(value, INFINITY), std::nextafter(value, -INFINITY)});
    }
  }
  return values;
}

class CpuMath : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      llvm::Machine::host(GetParam());
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_P(CpuMath, ErrorsAreWithinTheirBoundsOnEdgesAndASample) {
  Batch x;
  Batch y;
  const Batch edges = edge_values();
  for (const float first : edges) {
    x.insert(x.end(), edges.size(), first);
    y.insert(y.end(), edges.begin(), edges.end());
  }
  std::mt19937 random(1);
  for (Batch* batch : {&x, &y}) {
    while (batch->size() < kBatch) {
      const float moderate = std::uniform_real_distribution<float>(-1, 1)(random) * std::ldexp(1.F, random() % 8);
      batch->push_back(random() % 4 == 0 ? std::bit_cast<float>(static_cast<uint32_t>(random())) : moderate);
    }
  }
  for (const Bound& bound : kBounds) EXPECT_TRUE(within(bound, BatchKernel(bound.op, GetParam()), x, y));
}

TEST_P(CpuMath, PowersOfTwoAreExact) {
  Batch exponents(kBatch);
  Batch powers(kBatch);
  for (int i = 0; i < kBatch; ++i) {
    exponents[i] = static_cast<float>(i % 277 - 149);
    powers[i] = std::ldexp(1.F, i % 277 - 149);
  }
  EXPECT_EQ(BatchKernel(Op::Exp2, GetParam())(exponents, exponents), powers);
  EXPECT_EQ(BatchKernel(Op::Log2, GetParam())(powers, powers), exponents);
  EXPECT_EQ(BatchKernel(Op::Pow, GetParam())(Batch(kBatch, 2), exponents), powers);
}

// It takes minutes for each function. Run it with --gtest_also_run_disabled_tests after changing one.
TEST_P(CpuMath, DISABLED_ErrorsAreWithinTheirBoundsOnEveryValue) {
  Batch x(kBatch);
  for (const Bound& bound : kBounds) {
    if (info(bound.op).arity > 1) continue;
    const BatchKernel code(bound.op, GetParam());
    for (int64_t first = 0; first <= UINT32_MAX; first += kBatch) {
      for (int64_t i = 0; i < kBatch; ++i) x[i] = std::bit_cast<float>(static_cast<uint32_t>(first + i));
      ASSERT_TRUE(within(bound, code, x, x));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, CpuMath, testing::Values("native", "x86-64", "x86-64-v3"));

}  // namespace
}  // namespace tw
