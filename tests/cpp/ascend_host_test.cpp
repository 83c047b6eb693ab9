#include "ascend_host.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "acl/acl.h"
#include "kernel_operator.h"

namespace {

using namespace AscendC;
using enum HardEvent;
using enum RoundMode;
using testing::ElementsAre;
using testing::HasSubstr;
using Body = std::function<void()>;

void kernel_of(KernelMetaType type, const Body& body) {
  KERNEL_TASK_TYPE_DEFAULT(type);
  body();
}

/// Returns the fault, which is empty if there is none.
std::string run(const Body& body, KernelMetaType type = KERNEL_TYPE_AIV_ONLY, int blocks = 1) {
  ICPU_RUN_KF(kernel_of, blocks, type, body);
  const char* fault = tw_ascend_host_take_fault();
  return fault ? fault : "";
}

template <typename T>
struct Array : GlobalTensor<T> {
  std::vector<T> values;

  explicit Array(size_t size) : values(size) {
    this->SetGlobalBuffer(values.data());
    tw_ascend_host_register(values.data(), size * sizeof(T));
  }
  Array(const Array&) = delete;
  ~Array() { tw_ascend_host_unregister(values.data()); }
};

/// A tensor of 2 KiB in UB.
template <typename T = float>
LocalTensor<T> slot(int index) {
  return {TPosition::VECCALC, index * 2048, 2048 / sizeof(T)};
}

/// The event whose sets and waits the kernels leave out.
std::optional<HardEvent> dropped;

template <HardEvent event>
void set(int id = 0) {
  if (dropped != event) SetFlag<event>(id);
}

template <HardEvent event>
void wait(int id = 0) {
  if (dropped != event) WaitFlag<event>(id);
}

template <HardEvent event>
void order() {
  set<event>();
  wait<event>();
}

void expect_each_is_needed(std::initializer_list<HardEvent> events, const std::function<std::string()>& launch) {
  for (const HardEvent event : events) {
    dropped = event;
    EXPECT_THAT(launch(), HasSubstr("hazard")) << "without event " << static_cast<int>(event);
  }
  dropped.reset();
}

float sample(size_t i) { return static_cast<float>(i * 7919 % 17) - 8; }

constexpr int kHead = 80, kRope = 64;

void rope(const GlobalTensor<bfloat16_t>& x, const GlobalTensor<float>& angles, int64_t rows) {
  const auto wide = slot(0), swapped = slot(1);
  const auto offsets = slot<uint32_t>(2);
  for (uint32_t i = 0; i < kRope; ++i) offsets.SetValue(i, (i ^ 1) * 4);
  order<S_V>();
  for (const int stage : {0, 1}) {
    set<V_MTE2>(stage);
    set<MTE3_V>(stage);
  }
  for (int64_t row = GetBlockIdx(), stage = 0; row < rows; row += GetBlockNum(), stage ^= 1) {
    const auto in = slot<bfloat16_t>(3)[stage * kRope], out = slot<bfloat16_t>(4)[stage * kRope];
    const auto cos = slot(5)[stage * 2 * kRope], signed_sin = cos[kRope];
    wait<V_MTE2>(stage);
    DataCopy(in, x[row * kHead], kRope);
    DataCopy(cos, angles[row * 2 * kRope], 2 * kRope);
    order<MTE2_V>();
    PipeBarrier<PIPE_V>();
    Cast(wide, in, CAST_NONE, kRope);
    PipeBarrier<PIPE_V>();
    Gather(swapped, wide, offsets, 0, kRope);
    PipeBarrier<PIPE_V>();
    Mul(wide, wide, cos, kRope);
    PipeBarrier<PIPE_V>();
    MulAddDst(wide, swapped, signed_sin, kRope);
    set<V_MTE2>(stage);
    wait<MTE3_V>(stage);
    PipeBarrier<PIPE_V>();
    Cast(out, wide, CAST_RINT, kRope);
    order<V_MTE3>();
    DataCopy(x[row * kHead], out, kRope);
    set<MTE3_V>(stage);
  }
  for (const int stage : {0, 1}) {
    wait<V_MTE2>(stage);
    wait<MTE3_V>(stage);
  }
}

TEST(AscendHost, RopeIsRightOverlapsItsLoadsAndNeedsEveryFlag) {
  constexpr size_t kRows = 4096;
  Array<bfloat16_t> x(kRows * kHead);
  Array<float> angles(kRows * 2 * kRope);
  for (size_t i = 0; i < x.values.size(); ++i) x.values[i] = ToBfloat16(sample(i));
  for (size_t i = 0; i < angles.values.size(); ++i) angles.values[i] = sample(i + 5) / 8;
  const auto launch = [&] { return run([&] { rope(x, angles, kRows); }, KERNEL_TYPE_AIV_ONLY, 48); };
  ASSERT_EQ(launch(), "");
  for (size_t i = 0; i < x.values.size(); ++i) {
    const float* cos = &angles.values[i / kHead * 2 * kRope + i % kHead];
    ASSERT_EQ(ToFloat(x.values[i]), i % kHead < kRope ? sample(i) * cos[0] + sample(i ^ 1) * cos[kRope] : sample(i));
  }
  EXPECT_GT(tw_ascend_host_statistic("overlap"), 0.9 * tw_ascend_host_statistic("busy.V"));
  EXPECT_EQ(tw_ascend_host_statistic("calls.MTE3"), 86);
  EXPECT_EQ(tw_ascend_host_statistic("barriers.ALL"), 0);
  EXPECT_EQ(tw_ascend_host_statistic("speed"), -1);
  expect_each_is_needed({S_V, V_MTE2, MTE2_V, V_MTE3, MTE3_V}, launch);
}

TEST(AscendHost, AFullBarrierEndsOverlap) {
  Array<float> x(64);
  const auto body = [&] {
    DataCopy(slot(0), x, 64);
    PipeBarrier<PIPE_ALL>();
    Abs(slot(0), slot(0), 64);
  };
  ASSERT_EQ(run(body), "");
  EXPECT_EQ(tw_ascend_host_statistic("overlap"), 0);
  EXPECT_EQ(tw_ascend_host_statistic("cycles"), 9);
  EXPECT_EQ(tw_ascend_host_statistic("barriers.ALL"), 1);
}

/// Each block multiplies `m` rows of A by B, in steps of 32 along k, and its vector cores double the product.
template <typename T, typename Sum>
struct Gemm {
  static constexpr int64_t kStep = 32, kWidth = 32 / sizeof(T), kSquare = std::max<int64_t>(kWidth, 16);
  int64_t blocks, m, n, k;
  bool hands_over = true;
  Array<T> a = Array<T>(blocks * m * k), b = Array<T>(k * n);
  Array<Sum> c = Array<Sum>(blocks * m * n);

  void multiply() {
    const int64_t rows = (m + 15) / 16 * 16, columns = (n + kSquare - 1) / kSquare * kSquare;
    const LocalTensor<T> a1(TPosition::A1, 0, rows * kStep), b1(TPosition::B1, 65536, kStep * columns);
    const LocalTensor<T> a2(TPosition::A2, 0, rows * kStep), b2(TPosition::B2, 0, kStep * columns);
    const LocalTensor<Sum> sums(TPosition::CO1, 0, rows * columns);
    for (int64_t first = 0; first < k; first += kStep) {
      const int64_t depth = std::min(kStep, k - first), across = (depth + kWidth - 1) / kWidth;
      DataCopy(a1, a[GetBlockIdx() * m * k + first], Nd2NzParams(1, m, depth, 0, k, rows, 1, 0));
      for (int64_t row = 0; row < depth; row += kSquare) {
        DataCopy(b1[row * columns], b[(first + row) * n],
                 Nd2NzParams(1, std::min(kSquare, depth - row), n, 0, n, kSquare, 1, 0));
      }
      order<MTE2_MTE1>();
      for (int64_t row = 0; row < rows; row += 16) {
        LoadData(a2[row * across * kWidth], a1, LoadData2DParams(row / 16, across, rows / 16, 0, 0, false, 0));
      }
      for (int64_t row = 0; row < depth; row += kSquare) {
        LoadDataWithTranspose(
            b2[row * columns], b1[row * columns],
            LoadData2dTransposeParams(0, columns / kSquare, 1, sizeof(T) == 1, sizeof(T) == 4 ? columns / 16 - 1 : 0));
      }
      order<MTE1_MTE2>();
      order<MTE1_M>();
      Mmad(sums, a2, b2, MmadParams(m, columns, depth, 0, false, first == 0));
      order<M_MTE1>();
    }
    order<M_FIX>();
    Fixpipe(c[GetBlockIdx() * m * n], sums, FixpipeParamsV220(n, m, rows, n, false));
    if (hands_over) CrossCoreSetFlag<2, PIPE_FIX>(0);
  }

  void double_product() {
    const int64_t count = m * n / 2;
    const LocalTensor<Sum> tile(TPosition::VECCALC, 0, count);
    const DataCopyExtParams extent(1, count * 4, 0, 0, 0);
    if (hands_over) CrossCoreWaitFlag(0);
    DataCopyPad(tile, c[GetBlockIdx() * count], extent, {});
    order<MTE2_V>();
    Muls(tile, tile, Sum(2), count);
    order<V_MTE3>();
    DataCopyPad(c[GetBlockIdx() * count], tile, extent);
  }

  std::string launch() {
    return run([&] { ASCEND_IS_AIC ? multiply() : double_product(); }, KERNEL_TYPE_MIX_AIC_1_2, blocks);
  }

  void check() {
    for (size_t i = 0; i < a.values.size(); ++i) a.values[i] = static_cast<T>(sample(i));
    for (size_t i = 0; i < b.values.size(); ++i) b.values[i] = static_cast<T>(sample(i / 3));
    ASSERT_EQ(launch(), "");
    // Of a large product, a few thousand elements.
    for (size_t i = 0; i < c.values.size(); i += c.values.size() / 8192 * 2 + 1) {
      float sum = 0;
      for (int64_t step = 0; step < k; ++step) sum += sample(i / n * k + step) * sample((step * n + i % n) / 3);
      ASSERT_EQ(c.values[i], 2 * sum) << i;
    }
  }
};

TEST(AscendHost, GemmIsRightInEachWidth) {
  Gemm<half, float>{16, 32, 512, 512}.check();
  Gemm<half, float>{2, 21, 38, 75}.check();
  Gemm<float, float>{2, 21, 38, 75}.check();
  Gemm<int8_t, int32_t>{2, 21, 38, 75}.check();
}

TEST(AscendHost, GemmNeedsEveryFlag) {
  Gemm<half, float> gemm{2, 32, 32, 64};
  expect_each_is_needed({MTE2_MTE1, MTE1_MTE2, MTE1_M, M_MTE1, M_FIX, MTE2_V, V_MTE3}, [&] { return gemm.launch(); });
  gemm.hands_over = false;
  EXPECT_THAT(gemm.launch(), HasSubstr("on pipe FIX of the cube core of block 0; a cross-core flag must order them"));
}

TEST(AscendHost, OneRowIsReadPlainlyAndSmallProductsNeedABarrier) {
  Array<half> c(1);
  const auto accumulate = [&](int m, bool has_barrier) {
    const LocalTensor<half> a(TPosition::A2, 0, 8192), b(TPosition::B2, 0, 512);
    const LocalTensor<float> sums(TPosition::CO1, 0, 4096);
    InitConstValue(a, {1, m == 1 ? 1 : 32, 0, half(3)});
    InitConstValue(b, {1, 2, 0, half(-0.5)});
    order<MTE1_M>();
    Mmad(sums, a, b, MmadParams(m, 16, 32, 0, false, true));
    if (has_barrier) PipeBarrier<PIPE_M>();
    Mmad(sums, a, b, MmadParams(m, 16, 32, 0, false, false));
    order<M_FIX>();
    Fixpipe(c, sums, FixpipeParamsV220(1, 1, 16, 1, false, F322F16, 0, 1, 0, 0, 0));
  };
  EXPECT_EQ(run([&] { accumulate(1, true); }, KERNEL_TYPE_AIC_ONLY), "");
  EXPECT_EQ(c.values[0], -96);
  EXPECT_THAT(run([&] { accumulate(144, false); }, KERNEL_TYPE_AIC_ONLY), HasSubstr("PipeBarrier<PIPE_M>"));
  EXPECT_EQ(run([&] { accumulate(160, false); }, KERNEL_TYPE_AIC_ONLY), "");
}

/// Runs the body with 0, 1, 2... in slot 1 and `inputs` in slot 2, and returns the start of slot 0, with -1 for NaN.
template <typename T = float, typename Input = float>
std::vector<double> result_of(int count, const Body& body, const std::vector<Input>& inputs = {}) {
  std::vector<double> values;
  const auto whole = [&] {
    CreateVecIndex(slot(1), 0.0F, 512);
    for (size_t i = 0; i < inputs.size(); ++i) slot<Input>(2).SetValue(i, inputs[i]);
    PipeBarrier<PIPE_ALL>();
    body();
    PipeBarrier<PIPE_ALL>();
    for (int i = 0; i < count; ++i) values.push_back(static_cast<double>(slot<T>(0).GetValue(i)));
  };
  EXPECT_EQ(run(whole), "");
  for (double& value : values) value = std::isnan(value) ? -1 : value;
  return values;
}

TEST(AscendHost, MasksAndStridesChooseLanes) {
  EXPECT_THAT(result_of(10, [] { Sub(slot(0), slot(1)[64], slot(1), 2, 2, {1, 1, 1, 1, 4, 1}); }),
              ElementsAre(64, 64, -1, -1, -1, -1, -1, -1, 88, 88));
  const uint64_t bits[] = {0b100000101, 0};
  EXPECT_THAT(result_of(9, [&] { Adds(slot(0), slot(1), 0.5F, bits, 1, {1, 3, 8, 8}); }),
              ElementsAre(0.5, -1, 2.5, -1, -1, -1, -1, -1, 24.5));
  EXPECT_THAT(result_of(9, [] { Brcb(slot(0), slot(1)[8], 1, {}); }), ElementsAre(8, 8, 8, 8, 8, 8, 8, 8, 9));
  const auto sum_rows = [] {
    Duplicate(slot(0), 0.0F, 2);
    PipeBarrier<PIPE_V>();
    Add(slot(0), slot(1), slot(0), 2, 3, {1, 1, 1, 0, 1, 0});
  };
  EXPECT_THAT(result_of(2, sum_rows), ElementsAre(24, 27));
  const auto transpose = [] {
    CreateVecIndex(slot<int16_t>(0), int16_t{5}, 256);
    PipeBarrier<PIPE_V>();
    Transpose(slot<int16_t>(0), slot<int16_t>(0));
  };
  EXPECT_THAT(result_of<int16_t>(3, transpose), ElementsAre(5, 21, 37));
}

TEST(AscendHost, ArithmeticWrapsAndSelects) {
  const std::vector<int32_t> integers{INT32_MAX, -7};
  const auto ints = slot<int32_t>;
  EXPECT_THAT(result_of<int32_t>(2, [&] { Mul(ints(0), ints(2), ints(2), 2); }, integers), ElementsAre(1, 49));
  EXPECT_THAT(result_of<int32_t>(2, [&] { ShiftRight(ints(0), ints(2), 30, 2); }, integers), ElementsAre(1, -1));
  EXPECT_THAT(result_of(2, [] { LeakyRelu(slot(0), slot(2), 0.25F, 2); }, {-8, 8}), ElementsAre(-2, 8));
  const double third = result_of(1, [] { Reciprocal(slot(0), slot(2), 1); }, {3})[0];
  EXPECT_NEAR(3 * third, 1, 1e-3);
  EXPECT_GT(std::abs(3 * third - 1), 1e-4);

  const auto choose = [](SELMODE mode) {
    Compares(slot<uint8_t>(3), slot(1), 65.0F, CMPMODE::LT, 128);
    PipeBarrier<PIPE_V>();
    Select(slot(0), slot<uint8_t>(3), slot(1), slot(1)[128], mode, 66);
  };
  const auto advancing = result_of(66, [&] { choose(SELMODE::VSEL_TENSOR_TENSOR_MODE); });
  EXPECT_EQ(advancing[64], 64);
  EXPECT_EQ(advancing[65], 193);
  EXPECT_EQ(result_of(66, [&] { choose(SELMODE::VSEL_CMPMASK_SPR); })[65], 65);
}

TEST(AscendHost, CastsRoundAndSaturate) {
  const auto to_integers = [](RoundMode mode) {
    return result_of<int16_t>(4, [&] { Cast(slot<int16_t>(0), slot(2), mode, 4); }, {2.5, -2.5, 3.5, 1e9});
  };
  EXPECT_THAT(to_integers(CAST_RINT), ElementsAre(2, -2, 4, 32767));
  EXPECT_THAT(to_integers(CAST_ROUND), ElementsAre(3, -3, 4, 32767));
  EXPECT_THAT(to_integers(CAST_FLOOR), ElementsAre(2, -3, 3, 32767));
  EXPECT_THAT(to_integers(CAST_CEIL), ElementsAre(3, -2, 4, 32767));
  const auto to_halves = [](RoundMode mode) {
    return result_of<half>(4, [&] { Cast(slot<half>(0), slot(2), mode, 4); }, {2049, -2051, 65520, 0x1p-25});
  };
  EXPECT_THAT(to_halves(CAST_NONE), ElementsAre(2048, -2052, INFINITY, 0));
  EXPECT_THAT(to_halves(CAST_TRUNC), ElementsAre(2048, -2050, 65504, 0));
  EXPECT_THAT(to_halves(CAST_ODD), ElementsAre(2050, -2050, 65504, 0x1p-24));
  const std::vector<int64_t> large{(int64_t{1} << 60) + 1};
  EXPECT_THAT(result_of(1, [] { Cast(slot(0), slot<int64_t>(2), CAST_CEIL, 1); }, large), ElementsAre(0x1p60 + 0x1p37));
  for (uint32_t bits = 0; bits <= 0x7c00; ++bits) {
    ASSERT_EQ(half(static_cast<float>(GetScalarBitcodeValue<uint16_t, half>(bits))).bits, bits);
  }
  EXPECT_EQ(ToFloat(ToBfloat16(257)), 256);
  EXPECT_EQ(ToFloat(ToBfloat16(259)), 260);
}

TEST(AscendHost, ReductionsPlaceTheirResults) {
  EXPECT_THAT(result_of(2, [] { ReduceSum(slot(0), slot(1), slot(3), 100); }), ElementsAre(4950, -1));
  EXPECT_THAT(result_of(3, [] { WholeReduceSum(slot(0), slot(1), 3, 2, 2, 1, 1); }), ElementsAre(3, -1, 27));
  EXPECT_THAT(result_of(2, [] { WholeReduceMin(slot(0), slot(1), 9, 2, 1, 1, 2, ReduceOrder::ORDER_ONLY_VALUE); }),
              ElementsAre(0, 16));
  EXPECT_THAT(result_of(9, [] { BlockReduceMax(slot(0), slot(1), 2, 10, 1, 1, 8); }),
              ElementsAre(7, 9, -1, -1, -1, -1, -1, -1, 71));
  EXPECT_EQ(result_of<int32_t>(2, [] { ReduceMax(slot(0), slot(2), slot(3), 4, true); }, {1, 9, 9, 2})[1], 1);
  EXPECT_EQ(result_of<int32_t>(2, [] { WholeReduceMax(slot(0), slot(1), 5, 1, 1, 1, 8); })[1], 4);
}

template <typename... Steps>
Body in_turn(const Steps&... steps) {
  return [=] { (steps(), ...); };
}

TEST(AscendHost, PaddedCopiesPoisonTheirSlackAndAtomicsCombine) {
  Array<float> x(16);
  std::iota(x.values.begin(), x.values.end(), 0.0F);
  EXPECT_THAT(result_of(10, [&] { DataCopyPad(slot(0), x[1], {2, 12, 8, 0, 0}, {true, 0, 0, 7}); }),
              ElementsAre(1, 2, 3, -1, -1, -1, -1, -1, 6, 7));
  EXPECT_THAT(result_of(8, [&] { DataCopyPad(slot(0), x[1], {1, 12, 0, 0, 0}, {true, 1, 4, 7}); }),
              ElementsAre(7, 1, 2, 3, 7, 7, 7, 7));
  const auto store_two = [&] {
    Duplicate(slot(0), 2.0F, 8);
    order<V_MTE3>();
    DataCopyPad(x, slot(0), {1, 4, 0, 0, 0});
    SetAtomicNone();
  };
  const auto on_all = [&](const Body& begin) { return run(in_turn(begin, store_two), KERNEL_TYPE_AIV_ONLY, 100); };
  EXPECT_EQ(on_all([] { SetAtomicAdd<float>(); }), "");
  EXPECT_EQ(on_all([] { SetAtomicMax<float>(); }), "");
  EXPECT_EQ(x.values[0], 200);
  EXPECT_EQ(on_all([] { SetAtomicMin<float>(); }), "");
  EXPECT_EQ(x.values[0], 2);
  EXPECT_EQ(x.values[1], 1);
  EXPECT_THAT(on_all([] { GetBlockIdx() == 0 ? SetAtomicAdd<float>() : SetAtomicMax<float>(); }), HasSubstr("hazard"));
}

TEST(AscendHost, ReportsEachBrokenRuleOfAVectorCore) {
  Array<float> x(32);
  const Body load = [&] { DataCopy(slot(0), x, 8); }, fill = [] { Duplicate(slot(0), 1.0F, 8); };
  const Body raise = [] { SetFlag<V_S>(0); }, poke = [&] { x.SetValue(0, 1); }, peek = [&] { x.GetValue(0); };
  const Body save = [&] { DataCopy(x, slot(0), 8); }, drain = [] { PipeBarrier<PIPE_ALL>(); };
  const std::pair<const char*, Body> cases[] = {
      {"silently rounded down", [&] { DataCopy(slot(0), x, 9); }},
      {"not aligned to 32 bytes", [] { Abs(slot(0)[4], slot(1), 8); }},
      {"bytes 104 to 136 are out of bounds of an allocation of 128", [&] { DataCopy(slot(0), x[26], 8); }},
      {"out of bounds of a tensor of 2048 in UB", [] { Duplicate(slot(0), 0.0F, 513); }},
      {"do not fit in UB, which has 188160",
       [] {
         TBuf buffer;
         TPipe().InitBuffer(buffer, 188161);
       }},
      {"cannot have a TPipe too", in_turn(fill, [] { TPipe().Destroy(); })},
      {"the mask is 65, outside 1..64", [] { Abs(slot(0), slot(1), 65, 1, {}); }},
      {"repeats is 256", [] { Abs(slot(0), slot(1), 1, 256, {}); }},
      {"block stride is 256", [] { Add(slot(0), slot(1), slot(2), 1, 1, {1, 1, 256, 8, 8, 8}); }},
      {"blockCount is 4096", [&] { DataCopyPad(x, slot(0), {4096, 4, 0, 0, 0}); }},
      {"overlap, but do not coincide", [] { Abs(slot(0), slot(0)[8], 16); }},
      {"what an earlier repeat wrote", [] { Add(slot(0), slot(0), slot(1), 8, 2, {1, 1, 1, 0, 0, 1}); }},
      {"must not overlap", [] { Cast(slot(0), slot<half>(0), CAST_NONE, 8); }},
      {"cannot use CAST_NONE", [] { Cast(slot<bfloat16_t>(0), slot(1), CAST_NONE, 8); }},
      {"no cast from float to int8_t", [] { Cast(slot<int8_t>(0), slot(1), CAST_RINT, 8); }},
      {"needs SetDeqScale", [] { Cast(slot<half>(0), slot<int32_t>(1), CAST_NONE, 8); }},
      {"not a multiple of 256", [] { Compares(slot<uint8_t>(0), slot(1), 0.0F, CMPMODE::LT, 32); }},
      {"int32_t for EQ only", [] { Compares(slot<uint8_t>(0), slot<int32_t>(1), 0, CMPMODE::LT, 64); }},
      {"not aligned to an element", [] { Gather(slot(0), slot(1), slot<uint32_t>(2), 0, 8); }},
      {"the count is 16384", [] { Gather(slot(0), slot(1), slot<uint32_t>(2), 0, 16384); }},
      {"a flag V_S must order them", in_turn(fill, [] { CreateVecIndex(slot(0), 0.0F, 64); })},
      {"S_V 0 is set twice", in_turn([] { SetFlag<S_V>(0); }, [] { CreateVecIndex(slot(0), 0.0F, 64); })},
      {"has no L1", [&] { DataCopy(LocalTensor<float>(TPosition::A1, 0, 8), x, 8); }},
      {"no event M_FIX", [] { SetFlag<M_FIX>(0); }},
      {"event id is 6", [] { SetFlag<V_S>(6); }},
      {"only in a kernel of a KERNEL_TYPE_MIX", [] { CrossCoreWaitFlag(0); }},
      {"deadlock: pipe S waits for flag V_S 0", [] { WaitFlag<V_S>(0); }},
      {"V_S 0 is set twice", in_turn(raise, raise)},
      {"V_S 0 is left set at exit", raise},
      {"atomic stores are left on", [] { SetAtomicAdd<float>(); }},
      {"PipeBarrier<PIPE_V> must order them", in_turn(fill, fill)},
      {"PipeBarrier<PIPE_MTE2> must order them", in_turn(load, load)},
      {"PipeBarrier<PIPE_MTE3> must order them", in_turn(save, save)},
      {"a flag V_S must order them", in_turn(fill, [] { slot(0).GetValue(7); })},
      {"a flag MTE2_V must order them", in_turn([] { set<MTE2_V>(); }, load, [] { wait<MTE2_V>(); }, fill)},
      {"still in the data cache at exit", poke},
      {"stored is still in the data cache", in_turn(poke, drain, load)},
      {"stale copy", in_turn(peek, drain, save, drain, peek)},
  };
  for (const auto& [message, body] : cases) EXPECT_THAT(run(body), HasSubstr(message));
  EXPECT_EQ(run(in_turn(fill, [] { slot(0).GetValue(8); })), "");
  EXPECT_THAT(run(in_turn(load, fill)),
              testing::ContainsRegex("Duplicate .ascend_host_test.cpp:[0-9]+. on the vector core of block 0: hazard: "
                                     "pipe V writes bytes 0 to 32 of UB, which DataCopy .ascend_host_test.cpp:[0-9]+"));
}

TEST(AscendHost, CoresMustNotShareBytesOrCacheLinesWithoutAFlag) {
  Array<float> x(64);
  const auto last_one_stores = [&] { GetBlockIdx() < 3 ? DataCopy(slot(0), x, 8) : DataCopy(x, slot(0), 8); };
  EXPECT_THAT(run(last_one_stores, KERNEL_TYPE_AIV_ONLY, 4), HasSubstr("a cross-core flag must order them"));
  const auto store_every = [&](int64_t pitch) {
    x.SetValue(GetBlockIdx() * pitch, 1);
    DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(x[GetBlockIdx() * pitch]);
  };
  EXPECT_EQ(run([&] { store_every(16); }, KERNEL_TYPE_AIV_ONLY, 4), "");
  EXPECT_THAT(run([&] { store_every(8); }, KERNEL_TYPE_AIV_ONLY, 4), HasSubstr("cache line"));
  const auto exchange = [&] {
    DataCopy(x[GetBlockIdx() * 8], slot(0), 8);
    SyncAll();
    DataCopy(slot(1), x, 64);
  };
  EXPECT_EQ(run(exchange, KERNEL_TYPE_MIX_AIV_1_0, 8), "");
}

TEST(AscendHost, CrossCoreFlagsMustBalanceAndFit) {
  const auto mixed = [](int times, const Body& cube, const Body& vector) {
    const auto body = [&] {
      for (int i = 0; i < times; ++i) (ASCEND_IS_AIC ? cube : vector)();
    };
    return run(body, KERNEL_TYPE_MIX_AIC_1_2, 2);
  };
  const Body nothing = [] {}, signal = [] { CrossCoreSetFlag<2, PIPE_MTE3>(1); }, await = [] { CrossCoreWaitFlag(1); };
  const Body first_signals = [&] { GetSubBlockIdx() == 0 ? signal() : nothing(); };
  EXPECT_EQ(mixed(15, signal, await), "");
  EXPECT_EQ(mixed(40, in_turn(signal, await), in_turn(await, signal)), "");
  EXPECT_THAT(mixed(16, signal, await), HasSubstr("can hold more than 15 sets"));
  EXPECT_THAT(mixed(16, await, signal), HasSubstr("can hold more than 15 sets"));
  EXPECT_THAT(mixed(1, signal, nothing), HasSubstr("vector core 0 of block 0 never waits for it"));
  EXPECT_THAT(mixed(1, await, first_signals), HasSubstr("the cube core of block 1 waits for flag 1"));
  EXPECT_THAT(mixed(1, [] { Duplicate(slot(0), 0.0F, 8); }, await), HasSubstr("no pipe V"));
  const Body two_pipes = [&] {
    Duplicate(slot(0), 0.0F, 8);
    CrossCoreSetFlag<2, PIPE_V>(1);
    signal();
  };
  EXPECT_THAT(mixed(1, in_turn(await, await), two_pipes), HasSubstr("out of order"));
  EXPECT_THAT(run(nothing, KERNEL_TYPE_MIX_AIC_1_2, 25), HasSubstr("takes 1..24"));
}

TEST(AscendHost, TheRuntimeCopiesAndReportsAFaultOnce) {
  aclrtStream stream = nullptr;
  void* device = nullptr;
  int32_t words[2] = {};
  ASSERT_EQ(aclrtCreateStream(&stream), ACL_SUCCESS);
  ASSERT_EQ(aclrtMalloc(&device, 4, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
  EXPECT_NE(aclrtMemcpy(words, 8, device, 8, ACL_MEMCPY_DEVICE_TO_HOST), ACL_SUCCESS);
  EXPECT_EQ(aclrtMemcpy(words, 8, device, 4, ACL_MEMCPY_DEVICE_TO_HOST), ACL_SUCCESS);
  EXPECT_THAT(words, ElementsAre(-1, 0));
  EXPECT_EQ(aclrtFree(device), ACL_SUCCESS);
  EXPECT_NE(aclrtFree(words), ACL_SUCCESS);

  const auto untyped = [](int) { GetBlockIdx(); };
  ICPU_RUN_KF(untyped, 1, 0);
  EXPECT_EQ(run([] {}), "");
  EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_ERROR_RT_AICORE_EXCEPTION);
  EXPECT_THAT(aclGetRecentErrMsg(), HasSubstr("kernel untyped: the kernel's first statement must be"));
  EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_SUCCESS);
  EXPECT_EQ(aclrtDestroyStream(stream), ACL_SUCCESS);
}

}  // namespace
