// The C++ operators and tensors, plain and wrapped, against loops in double.

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "cuda_op/operators.hpp"
#include "jit/jit_wrapper.hpp"

namespace {

using namespace tilewright::jit;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Shape = TensorBase::Shape;
using Values = std::vector<double>;

constexpr auto kOk = StatusCode::SUCCESS;

template <class T>
Tensor<T> upload(const Values& values, const Shape& shape) {
  Tensor<double> wide(shape);
  wide.copy_from_host(values.data());
  return std::move(*wide.astype<T>());
}

template <class T>
Values download(const Tensor<T>& tensor) {
  Values values(tensor.numel());
  tensor.template astype<double>()->copy_to_host(values.data());
  return values;
}

/// Whole numbers from -2 to 2, so that short sums are exact in every type.
template <class T = float>
Tensor<T> random_tensor(const Shape& shape) {
  static std::mt19937 random(1);
  Values values(Tensor<T>(shape).numel());
  for (double& value : values) value = static_cast<int>(random() % 5) - 2;
  return upload<T>(values, shape);
}

/// Calls `check` with the operator, and then with its wrapper.
template <class Op, class Check>
void plain_and_wrapped(Op op, const Check& check) {
  check(op);
  JITWrapper<Op> wrapper(op);
  check(wrapper);
  EXPECT_TRUE(wrapper.IsJITCompiled()) << wrapper.GetLastError();
}

template <class Op, class... Rest>
void expect_result(Op op, const Tensor<float>& input, const Shape& shape, const Values& wanted, const Rest&... rest) {
  plain_and_wrapped(std::move(op), [&](auto& callable) {
    Tensor<float> output;
    ASSERT_EQ(callable.Forward(input, output, rest...), kOk) << GetLastErrorMessage();
    EXPECT_EQ(output.shape(), shape);
    EXPECT_THAT(download(output), Pointwise(DoubleNear(2e-6), wanted));
  });
}

void expect_refusal(StatusCode status, StatusCode wanted, const std::string& cause) {
  EXPECT_EQ(status, wanted);
  EXPECT_THAT(GetLastErrorMessage(), HasSubstr(cause));
}

struct ProductCase {
  bool transpose_a = false;
  bool transpose_b = false;
  int alpha = 1;
  int beta = 0;
  bool batched_a = false;
  bool batched_b = false;
};

template <class T>
void check_gemm(const ProductCase& c) {
  constexpr size_t kM = 5, kN = 19, kK = 11, kBatch = 2;
  const auto shape = [&](bool batched, bool transposed, size_t rows, size_t columns) {
    Shape result = transposed ? Shape{columns, rows} : Shape{rows, columns};
    if (batched) result.insert(result.begin(), kBatch);
    return result;
  };
  const auto input = random_tensor<T>(shape(c.batched_a, c.transpose_a, kM, kK));
  auto weight = random_tensor<T>(shape(c.batched_b, c.transpose_b, kK, kN));
  const Shape result = shape(c.batched_a || c.batched_b, false, kM, kN);
  const Values a = download(input);
  const Values b = download(weight);
  Values before = download(random_tensor(result));
  Values wanted(before.size());
  for (size_t at = 0; at < wanted.size(); ++at) {
    const size_t batch = at / (kM * kN), i = at / kN % kM, j = at % kN;
    for (size_t k = 0; k < kK; ++k) {
      wanted[at] += c.alpha * a[(c.batched_a ? batch * kM * kK : 0) + (c.transpose_a ? k * kM + i : i * kK + k)] *
                    b[(c.batched_b ? batch * kK * kN : 0) + (c.transpose_b ? j * kK + k : k * kN + j)];
    }
    wanted[at] += c.beta * before[at];
    if (c.beta == 0 && !std::is_integral_v<T>) before[at] = NAN;
  }

  Gemm<T> gemm(c.transpose_a, c.transpose_b, static_cast<ScalarOf<T>>(c.alpha), static_cast<ScalarOf<T>>(c.beta));
  ASSERT_EQ(gemm.SetWeight(weight), kOk);
  weight.zero();
  plain_and_wrapped(std::move(gemm), [&](auto& callable) {
    auto output = upload<ProductOf<T>>(before, result);
    ASSERT_EQ(callable.Forward(input, output), kOk) << GetLastErrorMessage();
    EXPECT_EQ(download(output), wanted);
  });
}

TEST(Operators, GemmTakesEachTypeTranspositionFactorAndBatch) {
  for (const ProductCase& c :
       {ProductCase{}, ProductCase{true, false, 2, 0, true, false}, ProductCase{false, true, 1, -3, true, false},
        ProductCase{true, true, 2, 3, true, true}, ProductCase{false, false, -1, 1, false, true}}) {
    check_gemm<float>(c);
    check_gemm<Half>(c);
  }
  for (const ProductCase& c : {ProductCase{}, ProductCase{true, true, 2, 3, true, true}}) {
    check_gemm<double>(c);
    check_gemm<BFloat16>(c);
    check_gemm<int8_t>(c);
  }
}

TEST(Operators, FloatProductsKeepTheirAccuracy) {
  // Every bit of the fraction counts, and TF32 would keep ten.
  const double value = 1 + 0x1p-12 + 0x1p-20;
  Tensor<float> input({128, 128});
  input.fill(static_cast<float>(value));
  Gemm<float> gemm;
  gemm.SetWeight(input);
  plain_and_wrapped(std::move(gemm), [&](auto& callable) {
    Tensor<float> output({128, 128});
    ASSERT_EQ(callable.Forward(input, output), kOk);
    EXPECT_THAT(download(output), testing::Each(DoubleNear(128 * value * value, 128 * 4e-6)));
  });
}

TEST(Operators, AnOutputMayBeTheInput) {
  Gemm<float> gemm(false, false, 1, 1);
  gemm.SetWeight(upload<float>({0, 1, 1, 0}, {2, 2}));
  plain_and_wrapped(std::move(gemm), [](auto& callable) {
    auto both = upload<float>({1, 2, 3, 4}, {2, 2});
    ASSERT_EQ(callable.Forward(both, both), kOk);
    EXPECT_THAT(download(both), ElementsAre(3, 3, 7, 7));
  });
  auto both = upload<float>({1, 2, 3, 4}, {2, 2});
  ASSERT_EQ(MaxPool2D<float>(1, 2).Forward(both, both), kOk);
  EXPECT_THAT(download(both), ElementsAre(2, 4));
}

TEST(Operators, VectorOperatorsGiveTheirResults) {
  const auto matrix = upload<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  auto x = upload<float>({1, -1}, {2});
  Gemv<float> gemv(true, 2, 10);
  gemv.SetWeight(x);
  plain_and_wrapped(std::move(gemv), [&](auto& callable) {
    auto y = upload<float>({1, 2, 3}, {3});
    ASSERT_EQ(callable.Forward(matrix, y), kOk);
    EXPECT_THAT(download(y), ElementsAre(4, 14, 24));
  });

  auto y = upload<float>({5, 7}, {2});
  ASSERT_EQ(Axpy<float>(3).Forward(x, y), kOk);
  ASSERT_EQ(Scal<float>(0.5).Forward(y), kOk);
  EXPECT_THAT(download(y), ElementsAre(4, 2));
  float sum = NAN;
  ASSERT_EQ(Dot<float>().Forward(x, y, sum), kOk);
  EXPECT_EQ(sum, 2);
  Tensor<float> product;
  ASSERT_EQ(MatMul<float>(false, true).Forward(matrix, matrix, product), kOk);
  EXPECT_THAT(download(product), ElementsAre(14, 32, 32, 77));
}

TEST(Operators, BatchMatMulTakesBatchesByDefault) {
  const auto a = upload<float>({1, 2, 3, 4}, {2, 1, 2});
  const auto b = upload<float>({1, 0, 1, 1, 2, 0, 0, -1}, {2, 2, 2});
  Tensor<float> c;
  plain_and_wrapped(BatchMatMul<float>(false, true), [&](auto& callable) {
    c = {};
    ASSERT_EQ(callable.Forward(a, b, c), kOk);
    EXPECT_THAT(c.shape(), ElementsAre(2, 1, 2));
    EXPECT_THAT(download(c), ElementsAre(1, 3, 6, -4));
  });
  expect_refusal(BatchMatMul<float>().Forward(a, b, c, -1), StatusCode::SHAPE_MISMATCH, "unless batch_dim is 0");
  expect_refusal(BatchMatMul<float>().Forward(a, random_tensor({3, 2, 2}), c), StatusCode::SHAPE_MISMATCH,
                 "same batch");
}

/// A square matrix as an operator is given it, with NaN where it must not be read, and as the operator must see it.
struct Square {
  Square(size_t side, bool lower) : order(side), stored(download(random_tensor({side, side}))), seen(stored) {
    for (size_t at = 0; at < stored.size(); ++at) {
      if (lower ? at % order <= at / order : at % order >= at / order) continue;
      stored[at] = NAN;
      seen[at] = 0;
    }
  }

  [[nodiscard]] size_t across(size_t at) const { return at % order * order + at / order; }

  /// With `x` of that shape on the other side.
  [[nodiscard]] Values times(const Values& x, const Shape& shape, bool on_right) const {
    Values product(x.size());
    for (size_t at = 0; at < x.size(); ++at) {
      const size_t i = at / shape[1], j = at % shape[1];
      for (size_t k = 0; k < order; ++k)
        product[at] += on_right ? x[i * order + k] * seen[k * order + j] : seen[i * order + k] * x[k * shape[1] + j];
    }
    return product;
  }

  size_t order;
  Values stored;
  Values seen;
};

template <class T>
void check_symm(int side, int uplo, int alpha, int beta, const Shape& shape) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(side, uplo, shape)));
  Square a(shape[side], uplo == 0);
  for (size_t at = 0; at < a.seen.size(); ++at) {
    if (std::isnan(a.stored[at])) a.seen[at] = a.stored[a.across(at)];
  }
  const auto input = random_tensor<T>(shape);
  Values wanted = a.times(download(input), shape, side == 1);
  Values before = download(random_tensor(shape));
  for (size_t at = 0; at < wanted.size(); ++at) wanted[at] = alpha * wanted[at] + beta * before[at];
  if (beta == 0) before.assign(before.size(), NAN);

  Symm<T> symm(side, uplo, static_cast<T>(alpha), static_cast<T>(beta));
  symm.SetWeight(upload<T>(a.stored, {a.order, a.order}));
  plain_and_wrapped(std::move(symm), [&](auto& callable) {
    auto output = upload<T>(before, shape);
    ASSERT_EQ(callable.Forward(input, output), kOk) << GetLastErrorMessage();
    EXPECT_EQ(download(output), wanted);
  });
}

TEST(Operators, SymmReadsOneTriangleOnEitherSide) {
  check_symm<float>(0, 1, 1, 0, {70, 19});
  check_symm<float>(1, 0, 2, -3, {19, 70});
  check_symm<double>(0, 0, -1, 1, {9, 1});
  check_symm<double>(1, 1, 2, 0, {7, 12});
}

/// The solution is chosen first, and the diagonal holds powers of two, so every step is exact.
template <class T>
void check_trsm(int flags, const Shape& shape, bool wraps) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(flags, shape)));
  const int side = flags & 1, uplo = flags >> 1 & 1, trans = flags >> 2 & 1, diag = flags >> 3;
  Square a(shape[side], uplo == 1);
  for (size_t at = 0; at < a.seen.size(); at += a.order + 1) {
    a.seen[at] = diag == 1 ? 1 : at % 3 == 0 ? 2 : -4;
    a.stored[at] = diag == 1 ? NAN : a.seen[at];
  }
  for (size_t at = 0; trans == 1 && at < a.seen.size(); ++at) {
    if (at < a.across(at)) std::swap(a.seen[at], a.seen[a.across(at)]);
  }
  Values wanted = download(random_tensor(shape));
  const Values given = a.times(wanted, shape, side == 1);
  const int alpha = diag == trans ? 1 : -2;
  for (double& value : wanted) value *= alpha;

  Trsm<T> trsm(side, uplo, trans, diag);
  trsm.SetAlpha(static_cast<T>(alpha));
  trsm.SetMatrixA(upload<T>(a.stored, {a.order, a.order}));
  const auto check = [&](auto& callable) {
    auto input = upload<T>(given, shape);
    Tensor<T> fresh;
    Tensor<T>& output = flags % 3 == 0 ? input : fresh;
    ASSERT_EQ(callable.Forward(input, output), kOk) << GetLastErrorMessage();
    EXPECT_EQ(output.shape(), shape);
    EXPECT_EQ(download(output), wanted);
  };
  wraps ? plain_and_wrapped(std::move(trsm), check) : check(trsm);
}

TEST(Operators, TrsmSolvesUnderEachOfItsFlags) {
  for (int flags = 0; flags < 16; ++flags) {
    check_trsm<float>(flags, {37, 131}, flags == 2 || flags == 5 || flags == 11);
    check_trsm<double>(flags, {6, 5}, flags == 0 || flags == 14 || flags == 7);
  }
  check_trsm<float>(0, {1, 3}, true);
  check_trsm<float>(2, {150, 1}, true);
}

TEST(Operators, AnAlphaOfZeroDropsWhatItScales) {
  const auto poison = upload<float>({NAN, INFINITY, -INFINITY, NAN}, {2, 2});
  const auto expect_output = [&](const Values& wanted) {
    return [&poison, wanted](auto& callable) {
      auto output = upload<float>({1, 2, 3, 4}, {2, 2});
      ASSERT_EQ(callable.Forward(poison, output), kOk) << GetLastErrorMessage();
      EXPECT_EQ(download(output), wanted);
    };
  };
  Gemm<float> gemm(false, false, 0, 2);
  gemm.SetWeight(poison);
  plain_and_wrapped(std::move(gemm), expect_output({2, 4, 6, 8}));
  Symm<float> symm(0, 1, 0, 0);
  symm.SetWeight(poison);
  plain_and_wrapped(std::move(symm), expect_output({0, 0, 0, 0}));
  Trsm<float> trsm(0, 0, 0, 0, 0);
  trsm.SetMatrixA(poison);
  plain_and_wrapped(std::move(trsm), expect_output({0, 0, 0, 0}));
  plain_and_wrapped(Axpy<float>(0), expect_output({1, 2, 3, 4}));
}

template <class T>
void check_batch_norm(const Shape& shape, double tolerance) {
  constexpr double kEps = 0.25;
  const size_t channels = shape[1];
  Values x = download(random_tensor(shape));
  const size_t inner = x.size() / shape[0] / channels;
  const auto count = static_cast<double>(shape[0] * inner);
  const auto gamma = random_tensor<T>({channels});
  const auto beta = random_tensor<T>({channels});
  const Values scale = download(gamma), shift = download(beta);
  Values mean(channels), variance(channels), wanted(x.size());
  // A mean of squares would lose the variance beside so large a mean.
  for (size_t at = 0; at < x.size(); ++at) mean[at / inner % channels] += x[at] += 4096;
  for (double& sum : mean) sum /= count;
  const auto centred = [&](size_t at) { return x[at] - mean[at / inner % channels]; };
  for (size_t at = 0; at < x.size(); ++at) variance[at / inner % channels] += centred(at) * centred(at) / count;
  for (size_t at = 0; at < x.size(); ++at) {
    const size_t c = at / inner % channels;
    wanted[at] = centred(at) / std::sqrt(variance[c] + kEps) * scale[c] + shift[c];
  }
  plain_and_wrapped(BatchNorm<T>(), [&](auto& callable) {
    auto both = upload<T>(x, shape);
    auto running_mean = upload<T>(Values(channels, NAN), {channels});
    Tensor<T> running_var;
    ASSERT_EQ(callable.Forward(both, both, gamma, beta, running_mean, running_var, kEps), kOk) << GetLastErrorMessage();
    EXPECT_THAT(download(both), Pointwise(DoubleNear(tolerance), wanted));
    EXPECT_THAT(download(running_mean), Pointwise(DoubleNear(tolerance), mean));
    EXPECT_THAT(download(running_var), Pointwise(DoubleNear(tolerance), variance));
  });
}

TEST(Operators, BatchNormUsesAndStoresTheStatisticsOfTheBatch) {
  // With a power of two for a count, the mean is exact in float.
  check_batch_norm<float>({4, 3, 2, 16}, 1e-5);
  check_batch_norm<double>({7, 5}, 1e-11);
}

TEST(Operators, SquareMatricesAndBatchNormRefuseBadCallsAndWriteNothing) {
  const auto input = random_tensor({2, 3});
  auto output = upload<float>(Values(6, 7), {2, 3});
  expect_refusal(Symm<float>().Forward(input, output), StatusCode::NOT_INITIALIZED, "SetWeight");
  expect_refusal(Trsm<float>().Forward(input, output), StatusCode::NOT_INITIALIZED, "SetMatrixA");
  expect_refusal(Symm<float>(0, 2).Forward(input, output), StatusCode::INVALID_ARGUMENT, "uplo must be 0 or 1");
  expect_refusal(Trsm<float>(0, 0, 0, -1).Forward(input, output), StatusCode::INVALID_ARGUMENT, "diag must be 0 or 1");
  Symm<float> symm(1);
  symm.SetWeight(random_tensor({2, 2}));
  expect_refusal(symm.Forward(input, output), StatusCode::SHAPE_MISMATCH, "(N, N), but have (2, 3) and (2, 2)");
  expect_refusal(symm.Forward(random_tensor({3, 2}), output), StatusCode::SHAPE_MISMATCH, "(3, 2), but has (2, 3)");
  Trsm<float> trsm;
  trsm.SetMatrixA(input);
  expect_refusal(trsm.Forward(input, output), StatusCode::SHAPE_MISMATCH, "(M, M), but have (2, 3) and (2, 3)");
  expect_refusal(trsm.Forward(Tensor<float>(), output), StatusCode::SHAPE_MISMATCH, "but have ()");
  Trsm<Half> narrow;
  Tensor<Half> halves({2, 2});
  narrow.SetMatrixA(halves);
  expect_refusal(narrow.Forward(halves, halves), StatusCode::UNSUPPORTED_TYPE, "float16");

  BatchNorm<float> norm;
  const auto three = random_tensor({3});
  auto mean = upload<float>({7, 7, 7}, {3});
  Tensor<float> variance;
  const auto short_view = output.view(0, {2});
  expect_refusal(norm.Forward(three, output, three, three, mean, variance), StatusCode::SHAPE_MISMATCH, "(N, C, ...)");
  expect_refusal(norm.Forward(input, output, three, input, mean, variance), StatusCode::SHAPE_MISMATCH,
                 "(3) and (2, 3)");
  expect_refusal(norm.Forward(input, output, three, three, mean, variance, -1), StatusCode::INVALID_ARGUMENT, "eps");
  expect_refusal(norm.Forward(input, output, three, mean, mean, variance), StatusCode::INVALID_ARGUMENT, "share no");
  expect_refusal(norm.Forward(input, output, three, three, variance, variance), StatusCode::INVALID_ARGUMENT,
                 "share no");
  expect_refusal(norm.Forward(input, *short_view, three, three, mean, variance), StatusCode::SHAPE_MISMATCH, "has (2)");
  expect_refusal(norm.Forward(input, variance, three, three, mean, *short_view), StatusCode::SHAPE_MISMATCH,
                 "running_var");
  expect_refusal(norm.Forward(Tensor<float>({0, 3}), output, three, three, mean, variance), StatusCode::SHAPE_MISMATCH,
                 "BatchNorm: an operand of shape (0, 3) has no elements");
  Tensor<Half> narrow_mean;
  Tensor<Half> narrow_variance;
  const Tensor<Half> two({2});
  expect_refusal(BatchNorm<Half>().Forward(halves, halves, two, two, narrow_mean, narrow_variance),
                 StatusCode::UNSUPPORTED_TYPE, "BatchNorm: it does not take elements of float16");
  EXPECT_THAT(download(output), testing::Each(7));
  EXPECT_THAT(download(mean), testing::Each(7));
  EXPECT_TRUE(variance.is_empty());
}

TEST(Operators, LongSumsKeepTheirAccuracy) {
  constexpr size_t kTerms = 1 << 18;
  constexpr double kSum = kTerms * double{0.1F};
  const auto ones = upload<float>(Values(kTerms, 1), {kTerms});
  float sum = NAN;
  ASSERT_EQ(Dot<float>().Forward(upload<float>(Values(kTerms, 0.1), {kTerms}), ones, sum), kOk);
  EXPECT_NEAR(sum, kSum, 2e-6 * kSum);
  for (const bool transposed : {false, true}) {
    const auto matrix = upload<float>(Values(3 * kTerms, 0.1), transposed ? Shape{kTerms, 3} : Shape{3, kTerms});
    Gemv<float> gemv(transposed);
    gemv.SetWeight(ones);
    plain_and_wrapped(std::move(gemv), [&](auto& callable) {
      Tensor<float> sums({3});
      ASSERT_EQ(callable.Forward(matrix, sums), kOk);
      EXPECT_THAT(download(sums), testing::Each(DoubleNear(kSum, 2e-6 * kSum)));
    });
  }
}

TEST(Operators, ConvolutionPadsStridesAndAddsItsBias) {
  const auto images = random_tensor({2, 3, 6, 7});
  const auto weight = random_tensor({4, 3, 3, 2});
  const Values x = download(images);
  const Values w = download(weight);
  const Values bias = {1, 2, 3, 4};
  Values wanted;
  for (int at = 0; at < 2 * 4 * 3 * 6; ++at) {
    const int image = at / 72, filter = at / 18 % 4;
    double& sum = wanted.emplace_back(bias[filter]);
    for (int term = 0; term < 18; ++term) {
      const int row = at / 6 % 3 * 2 - 1 + term / 2 % 3, column = at % 6 + term % 2;
      if (row >= 0) sum += x[((image * 3 + term / 6) * 6 + row) * 7 + column] * w[filter * 18 + term];
    }
  }
  Convolution2D<float> convolution(3, 4, 3, 2, 2, 1, 1, 0);
  convolution.SetBias(upload<float>(bias, {4}));
  convolution.SetWeight(weight);
  expect_result(std::move(convolution), images, {2, 4, 3, 6}, wanted);
}

TEST(Operators, PoolsAndRowsGiveTheirResults) {
  const auto image = upload<float>({1, -2, 3, 4, 9, -5, 6, -7, 0, 1}, {1, 1, 2, 5});
  expect_result(MaxPool2D<float>(2, 2, 1, 2), image, {1, 1, 1, 2}, {6, 4});
  expect_result(AveragePool2D<float>(2, 2, 1, 2), image, {1, 1, 1, 2}, {0, 0});
  expect_result(AveragePool2D<float>(2, 1), image, {1, 1, 1, 5}, {-2, 2, -2, 2, 5});
  expect_result(GlobalMaxPool2D<float>(), image, {1, 1, 1}, {9});
  expect_result(GlobalAveragePool2D<float>(), image, {1, 1, 1}, {1});
  expect_result(Relu<float>(), image, image.shape(), {1, 0, 3, 4, 9, 0, 6, 0, 0, 1});

  const auto rows = upload<float>({1000, 1001, 1000, 1000}, {2, 2});
  const double low = 1 / (1 + std::exp(1));
  expect_result(Softmax<float>(), rows, {2, 2}, {low, 1 - low, 0.5, 0.5});
  expect_result(Softmax<float>(0), rows, {2, 2}, {0.5, 1 - low, 0.5, low});
  // The first row's variance is 0.25, so with this epsilon its deviation counts as 1.
  expect_result(LayerNorm<float>(), rows, {2, 2}, {0, 1, 1, -1}, upload<float>({2, 4}, {2}),
                upload<float>({1, -1}, {2}), -1, 0.75);
}

TEST(Operators, BadCallsGiveAStatusAndLeaveTheOutput) {
  const auto input = random_tensor({2, 3});
  auto output = upload<float>({7, 7, 7, 7}, {2, 2});
  Gemm<float> gemm;
  expect_refusal(gemm.Forward(input, output), StatusCode::NOT_INITIALIZED, "SetWeight");
  gemm.SetWeight(random_tensor({3, 4}));
  expect_refusal(gemm.Forward(input, output), StatusCode::SHAPE_MISMATCH, "(2, 4), but has (2, 2)");
  expect_refusal(gemm.Forward(random_tensor({2, 2}), output), StatusCode::SHAPE_MISMATCH, "summed over: 2 and 3");
  expect_refusal(gemm.Forward(random_tensor({3}), output), StatusCode::SHAPE_MISMATCH, "two dimensions");
  expect_refusal(Softmax<float>(2).Forward(input, output), StatusCode::INVALID_ARGUMENT, "no dimension 2");
  expect_refusal(MaxPool2D<float>(3, 1).Forward(input, output), StatusCode::SHAPE_MISMATCH, "vertical size");
  expect_refusal(MaxPool2D<float>(1, 1, 0).Forward(input, output), StatusCode::INVALID_ARGUMENT, "stride");
  expect_refusal(Relu<float>().Forward(input, *output.view(0, {4})), StatusCode::SHAPE_MISMATCH, "(2, 3)");
  EXPECT_THAT(download(output), testing::Each(7));

  Tensor<int8_t> bytes({2});
  expect_refusal(Relu<int8_t>().Forward(bytes, bytes), StatusCode::UNSUPPORTED_TYPE, "int8");
  Tensor<float> no_rows({0, 4});
  EXPECT_EQ(gemm.Forward(Tensor<float>({0, 3}), no_rows), kOk);
}

/// The variable is read once, so each value needs a new process.
TEST(Log, StartsAtTheLevelThatTheEnvironmentNames) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto log_under = [](const char* level) {
    setenv("TILEWRIGHT_LOG", level, 1);
    Log(LogLevel::Info, "low");
    Log(LogLevel::Warning, "high");
    std::_Exit(static_cast<int>(GetLogLevel()));
  };
  const auto at = [](LogLevel level) { return testing::ExitedWithCode(static_cast<int>(level)); };
  EXPECT_EXIT(log_under("info"), at(LogLevel::Info), "^tilewright: info: low\ntilewright: warning: high\n$");
  EXPECT_EXIT(log_under(""), at(LogLevel::Warning), "^tilewright: warning: high\n$");
  EXPECT_EXIT(log_under("off"), at(LogLevel::Off), "^$");
  EXPECT_EXIT(log_under("loud"), at(LogLevel::Warning), "TILEWRIGHT_LOG must be debug, .*warning: high");
}

TEST(Tensors, ViewsShareMemoryAndKeepItAlive) {
  std::shared_ptr<Tensor<float>> rows;
  {
    auto whole = upload<float>({1, 2, 3, 4, 5, 6}, {3, 2});
    rows = whole.slice(1, 3);
    Tensor<float>(whole.data() + 4, {1}).fill(9);
    EXPECT_THROW(whole.reshape({4}), std::invalid_argument);
    EXPECT_THROW(static_cast<void>(whole.view(5, {2})), std::invalid_argument);
    EXPECT_THAT(whole.shape(), ElementsAre(3, 2));
  }
  EXPECT_THAT(download(*rows), ElementsAre(3, 4, 9, 6));

  Tensor<float> flat;
  ASSERT_EQ(View<float>({1, 2, 2}).Forward(*rows, flat), kOk);
  EXPECT_EQ(flat.data(), rows->data());
  Tensor<float> copy;
  ASSERT_EQ(Flatten<float>().Forward(flat, copy), kOk);
  rows->ones();
  EXPECT_THAT(copy.shape(), ElementsAre(1, 4));
  EXPECT_THAT(download(copy), ElementsAre(3, 4, 9, 6));

  EXPECT_TRUE(Tensor<float>(Shape{}).is_empty());
  EXPECT_THROW(Tensor<float>({std::numeric_limits<size_t>::max() / 2, 3}), std::invalid_argument);
}

}  // namespace
