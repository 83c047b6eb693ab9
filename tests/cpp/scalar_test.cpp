#include "ir/scalar.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

namespace tw {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
const double kNan = std::nan("");

int64_t on_ints(Op op, DType dtype, const std::vector<int64_t>& values) {
  std::vector<Scalar> operands;
  operands.reserve(values.size());
  for (const int64_t value : values) operands.push_back(Scalar::of_int(dtype, value));
  return evaluate(op, info(op).gives_bool ? DType::Bool : dtype, operands).as_int();
}

double on_floats(Op op, DType dtype, const std::vector<double>& values) {
  std::vector<Scalar> operands;
  operands.reserve(values.size());
  for (const double value : values) operands.push_back(Scalar::of_float(dtype, value));
  return evaluate(op, info(op).gives_bool ? DType::Bool : dtype, operands).as_float();
}

TEST(Scalar, NarrowFloatsHaveTheirPublishedLimits) {
  EXPECT_EQ((Scalar{DType::F16, 0x7bff}).as_float(), 65504);
  EXPECT_EQ((Scalar{DType::F16, 1}).as_float(), std::ldexp(1, -24));
  EXPECT_EQ((Scalar{DType::BF16, 0xbf80}).as_float(), -1);
  EXPECT_EQ((Scalar{DType::BF16, 1}).as_float(), std::ldexp(1, -133));
  EXPECT_EQ((Scalar{DType::F8E4M3, 0x7e}).as_float(), 448);
  EXPECT_EQ((Scalar{DType::F8E4M3, 1}).as_float(), std::ldexp(1, -9));
  EXPECT_TRUE(std::isnan((Scalar{DType::F8E4M3, 0xff}).as_float()));
  EXPECT_EQ((Scalar{DType::F8E5M2, 0x7b}).as_float(), 57344);
  EXPECT_EQ((Scalar{DType::F8E5M2, 0xfc}).as_float(), -kInfinity);
  const std::vector<double> fp4 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (uint64_t code = 0; code < 8; ++code) EXPECT_EQ((Scalar{DType::F4E2M1, code | 8}).as_float(), -fp4[code]);
}

TEST(Scalar, EveryGapBetweenNarrowFloatsRoundsToNearestEven) {
  for (const DType dtype : {DType::F4E2M1, DType::F8E4M3, DType::F8E5M2, DType::F16, DType::BF16}) {
    const uint64_t sign = uint64_t{1} << (bits(dtype) - 1);
    for (uint64_t code = 0; code + 1 < sign && std::isfinite((Scalar{dtype, code + 1}).as_float()); ++code) {
      const double low = Scalar{dtype, code}.as_float();
      const double middle = (low + Scalar{dtype, code + 1}.as_float()) / 2;
      ASSERT_EQ(Scalar::of_float(dtype, -low).bits, code | sign);
      ASSERT_EQ(Scalar::of_float(dtype, std::nextafter(middle, 0)).bits, code);
      ASSERT_EQ(Scalar::of_float(dtype, middle).bits, code + code % 2);
      ASSERT_EQ(Scalar::of_float(dtype, std::nextafter(middle, kInfinity)).bits, code + 1);
    }
  }
}

TEST(Scalar, OnlyFloatsOfEightBitsOrFewerSaturate) {
  EXPECT_EQ(Scalar::of_float(DType::F16, 65519.9).as_float(), 65504);
  EXPECT_EQ(Scalar::of_float(DType::F16, 65520).as_float(), kInfinity);
  EXPECT_EQ(Scalar::of_float(DType::BF16, -1e300).as_float(), -kInfinity);
  EXPECT_EQ(Scalar::of_float(DType::F8E4M3, 470).as_float(), 448);
  EXPECT_EQ(Scalar::of_float(DType::F8E5M2, -kInfinity).as_float(), -57344);
  EXPECT_EQ(Scalar::of_float(DType::F4E2M1, 100).as_float(), 6);
  EXPECT_TRUE(std::isnan(Scalar::of_float(DType::F8E4M3, kNan).as_float()));
}

TEST(Scalar, LongIntegersRoundOnce) {
  const int64_t base = int64_t{1} << 60;
  EXPECT_EQ(Scalar::of_int(DType::BF16, base + (base >> 8) + 1).as_int(), base + (base >> 7));
  EXPECT_EQ(Scalar::of_int(DType::F32, -(base + (base >> 24) + 1)).as_int(), -(base + (base >> 23)));
  EXPECT_EQ(convert(DType::F32, highest(DType::U64)).as_float(), std::ldexp(1, 64));
}

TEST(Scalar, FloatsTruncateAndSaturateToIntegers) {
  EXPECT_EQ(Scalar::of_float(DType::I8, -3.9).as_int(), -3);
  EXPECT_EQ(Scalar::of_float(DType::I4, 100).as_int(), 7);
  EXPECT_EQ(Scalar::of_float(DType::U8, -0.5).as_int(), 0);
  EXPECT_EQ(Scalar::of_float(DType::I64, -kInfinity), lowest(DType::I64));
  EXPECT_EQ(Scalar::of_float(DType::U64, 1e30), highest(DType::U64));
  EXPECT_EQ(Scalar::of_float(DType::I64, kNan).as_int(), 0);
  EXPECT_EQ(Scalar::of_float(DType::Bool, kNan).as_int(), 1);
}

TEST(Evaluate, IntegersWrapAtTheirOwnWidth) {
  EXPECT_EQ(on_ints(Op::Add, DType::I4, {7, 1}), -8);
  EXPECT_EQ(on_ints(Op::Mul, DType::U16, {65535, 65535}), 1);
  EXPECT_EQ(on_ints(Op::Abs, DType::I8, {-128}), -128);
  EXPECT_EQ(on_ints(Op::Lt, DType::U64, {1, -1}), 1);
  EXPECT_EQ(on_ints(Op::Popcount, DType::I8, {-1}), 8);
  EXPECT_EQ(on_ints(Op::CountLeadingZeros, DType::I16, {0}), 16);
  EXPECT_EQ(on_ints(Op::BitNot, DType::Bool, {1}), 0);
}

TEST(Evaluate, DivisionRoundsAsNamed) {
  EXPECT_EQ(on_ints(Op::FloorDiv, DType::I32, {-7, 2}), -4);
  EXPECT_EQ(on_ints(Op::FloorMod, DType::I32, {7, -2}), -1);
  EXPECT_EQ(on_ints(Op::TruncDiv, DType::I32, {-7, 2}), -3);
  EXPECT_EQ(on_ints(Op::TruncMod, DType::I32, {-7, 2}), -1);
  const int64_t least = lowest(DType::I64).as_int();
  EXPECT_EQ(on_ints(Op::FloorDiv, DType::I64, {least, -1}), least);
  EXPECT_EQ(on_ints(Op::FloorMod, DType::I64, {least, 3}), 1);
}

TEST(Evaluate, ShiftsOutOfRangeEmptyTheValue) {
  for (const int64_t count : {-1, 32, 64, 1000}) {
    EXPECT_EQ(on_ints(Op::Shl, DType::I32, {-5, count}), 0);
    EXPECT_EQ(on_ints(Op::Shr, DType::I32, {-5, count}), -1);
    EXPECT_EQ(on_ints(Op::Shr, DType::U32, {-5, count}), 0);
  }
}

TEST(Evaluate, FloatEdges) {
  EXPECT_EQ(on_floats(Op::Min, DType::F32, {kNan, 2}), 2);
  EXPECT_EQ(on_floats(Op::Max, DType::F16, {2, kNan}), 2);
  EXPECT_TRUE(std::signbit(on_floats(Op::Min, DType::F32, {0.0, -0.0})));
  EXPECT_FALSE(std::signbit(on_floats(Op::Max, DType::F32, {-0.0, 0.0})));
  EXPECT_EQ(on_floats(Op::Ne, DType::F32, {kNan, kNan}), 1);
  EXPECT_EQ(on_floats(Op::Round, DType::F64, {2.5}), 2);
  EXPECT_EQ(on_floats(Op::Add, DType::F16, {2048, 1}), 2048);
  const double step = std::ldexp(1, -23);
  EXPECT_EQ(on_floats(Op::Fma, DType::F32, {1 + step, 1 - step, -1}), -step * step);
}

}  // namespace
}  // namespace tw
