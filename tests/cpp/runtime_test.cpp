#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <random>
#include <thread>

#include "ir/walk.h"
#include "runtime/host_launcher.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "targets/host/formulas.h"
#include "targets/host/interface.h"

namespace tw {
namespace {

using runtime::Call;
using runtime::Conditions;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Formula, AgreesWithConstantFoldingUnlessItRefuses) {
  const std::vector<Var> vars = {make_var("a"), make_var("b")};
  const host::FormulaWriter writer({.parameters = {vars[0], vars[1]}});
  std::mt19937 random(1);
  const auto pick = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const std::function<Expr(int)> grow = [&](int depth) -> Expr {
    if (depth == 0) return vars[pick(0, 1)] + pick(-9, 9);
    constexpr std::array kArithmetic = {Op::Add,      Op::Sub,      Op::Mul, Op::FloorDiv, Op::FloorMod,
                                        Op::TruncDiv, Op::TruncMod, Op::Min, Op::Max,      Op::BitAnd,
                                        Op::BitOr,    Op::BitXor,   Op::Shl, Op::Shr};
    const Expr a = grow(depth - 1);
    const Expr b = grow(depth - 1);
    switch (pick(0, 7)) {
      case 0:
        return select(either(le(a, b), negation(ne(a, 3))), make(Op::Neg, {a}), make(Op::BitNot, {b}));
      case 1:
        return cast(DType::I32, both(lt(a, b), cast(DType::Bool, a)));
      case 2:
        return cast(DType::I32, cast(DType::I8, a));
      default:
        return make(kArithmetic[pick(0, kArithmetic.size() - 1)], {a, b});
    }
  };
  int answered = 0;
  for (int round = 0; round < 2000; ++round) {
    const Expr expr = grow(3);
    const Expr a = integer(pick(-40, 40));
    const Expr b = integer(pick(-40, 40));
    const auto value = writer.write({expr}, {})[0].try_evaluate(std::array{a->bits, b->bits});
    if (!value) continue;
    ++answered;
    ASSERT_EQ(value, as_int(substitute(expr, {{vars[0], a}, {vars[1], b}})));
  }
  EXPECT_GT(answered, 1000);
}

TEST(Formula, RefusesWhatWouldWrapOrIsNotKnownBeforeTheLaunch) {
  const Var n = make_var("n");
  const host::FormulaWriter writer({.symbols = {n}});
  const runtime::Formula square = writer.write({n * n}, {})[0];
  EXPECT_EQ(square.evaluate(std::array{uint64_t{46340}}), 2147395600);
  EXPECT_THROW(std::ignore = square.evaluate(std::array{uint64_t{46341}}), ArgumentError);
  const Buffer sizes = make_buffer("sizes", DType::I32, Scope::Global, {integer(1)});
  EXPECT_THROW(std::ignore = writer.write({load(place(sizes, {integer(0)}))}, {}), CompileError);
}

TEST(Formula, TakesRemaindersAtTheEndsOfTheRange) {
  const auto remainder = [](int64_t a, int64_t b) {
    return runtime::Formula{runtime::Formula::Kind::FloorMod, DType::I64, 0, {{.value = a}, {.value = b}}}.evaluate({});
  };
  EXPECT_EQ(remainder(INT64_MAX, -2), -1);
  EXPECT_EQ(remainder(1, INT64_MIN), INT64_MIN + 1);
  EXPECT_EQ(remainder(-INT64_MAX, 3), 2);
}

TEST(Call, RefusesSizesAtTheEndsOfTheRange) {
  using runtime::Formula;
  const Formula lowest{.value = INT64_MIN};
  const Formula shifted{Formula::Kind::Add, DType::I64, 0, {{.kind = Formula::Kind::Slot, .value = 1}, lowest}};
  for (const Formula& extent : {lowest, shifted}) {
    const runtime::Signature signature{.parameters = {{"A", DType::I4, true, {extent}, {{.value = 1}}}},
                                       .symbols = {{"n", 100}}};
    Call call(signature);
    int64_t length = 4;
    call.set_tensor(0, {&length, {kDLCPU, 0}, 1, {kDLInt, 8, 1}, &length});
    EXPECT_THROW(call.finish(), ArgumentError);
  }
}

TEST(Call, RefusesScratchTensorsWhoseSumOverflows) {
  const runtime::Signature signature;
  Call call(signature);
  const runtime::ScratchPlan largest{"s", DType::F64, {{.value = int64_t{1} << 48}}};
  EXPECT_THROW(runtime::KernelArguments({std::vector(4096, largest)}, call), ArgumentError);
}

/// Out[0, 0] = In[0, 0], over float32 tensors of `rows` by `columns`.
class CopyCall : public testing::Test {
 protected:
  CopyCall() {
    const Var rows = make_var("rows");
    const Var columns = make_var("columns");
    const Buffer in = make_buffer("In", DType::F32, Scope::Global, {rows, columns});
    const Buffer out = make_buffer("Out", DType::F32, Scope::Global, {rows, columns});
    const std::vector<Expr> corner = {integer(0), integer(0)};
    const Kernel kernel{.body = {make_stmt(Store{place(out, corner), load(place(in, corner))})}};
    signature =
        host::signature_of({.name = "copy", .parameters = {in, out}, .symbols = {rows, columns}, .kernels = {kernel}},
                           runtime::Memory::Cuda);
  }

  Conditions conditions(std::array<int64_t, 2> shape, uint64_t in, uint64_t out, DLDevice out_device = {kDLCUDA, 0}) {
    Call call(signature);
    // Nothing reads through it, and the addresses are offsets from it.
    void* const base = reinterpret_cast<void*>(uintptr_t{4096});
    call.set_tensor(0, {base, {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, in});
    call.set_tensor(1, {base, out_device, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, out});
    call.finish();
    return call.conditions();
  }

  runtime::Signature signature;
};

TEST_F(CopyCall, FindsItsConditions) {
  EXPECT_EQ(conditions({3, 8}, 1024, 1024 + 96), Conditions{});
  EXPECT_EQ(conditions({3, 8}, 1024, 1024 + 80), Conditions{.disjoint = false});
  EXPECT_EQ(conditions({3, 8}, 1024 + 80, 1024), Conditions{.disjoint = false});
  EXPECT_EQ(conditions({3, 6}, 1024, 2048), Conditions{.ragged_symbols = 2});
  EXPECT_EQ(conditions({3, 8}, 1028, 2048), (Conditions{.aligned = false, .ragged_symbols = 2}));
  EXPECT_EQ(conditions({0, 8}, 1024, 1024), (Conditions{.aligned = false, .ragged_symbols = 2}));
}

TEST_F(CopyCall, MeasuresTensorsOfMoreThan2To31Elements) {
  constexpr uint64_t kBytes = uint64_t{4} << 34;
  EXPECT_TRUE(conditions({1 << 17, 1 << 17}, 1024, 1024 + kBytes).disjoint);
  EXPECT_FALSE(conditions({1 << 17, 1 << 17}, 1024, 1008 + kBytes).disjoint);
  EXPECT_TRUE(conditions({kMaxDimension, 4}, 1024, kBytes).disjoint);
  EXPECT_THAT([&] { conditions({kMaxDimension + 1, 4}, 1024, kBytes); },
              ThrowsMessage<ArgumentError>(HasSubstr("'In' makes rows = 2146435073")));
}

TEST_F(CopyCall, RefusesATensorOnAnotherDevice) {
  EXPECT_THAT([&] { conditions({3, 8}, 1024, 2048, {kDLCPU, 0}); },
              ThrowsMessage<ArgumentError>(HasSubstr("'Out' must be on a CUDA device, but is on the CPU")));
  EXPECT_THAT([&] { conditions({3, 8}, 1024, 2048, {kDLCUDA, 1}); },
              ThrowsMessage<ArgumentError>(HasSubstr("'Out' must be on cuda:0, where 'In' is, but is on cuda:1")));
}

/// Counts each block's visits in the array that the first argument points to.
const char* count_visits(const uint64_t* arguments, const int64_t*, int64_t first, int64_t last, void* workspace) {
  if (reinterpret_cast<uintptr_t>(workspace) % runtime::kWorkspaceAlignment != 0) return "unaligned";
  for (int64_t block = first; block < last; ++block) ++reinterpret_cast<int*>(arguments[0])[block];
  return nullptr;
}

/// The same, but each block pauses at two grid barriers, and keeps its progress in its workspace.
const char* pause_twice(const uint64_t* arguments, const int64_t* grid, int64_t first, int64_t last, void* workspace) {
  bool paused = false;
  for (int64_t block = first; block < last; ++block) paused |= ++static_cast<int*>(workspace)[block] < 3;
  count_visits(arguments, grid, first, last, workspace);
  return paused ? "" : nullptr;
}

constexpr size_t kBlocks = 7 * 11 * 13;

/// Gives a function that launches the kernel, with the address of its operand as the only argument.
auto launcher_of(const runtime::HostKernel& kernel, const std::vector<Expr>& grid) {
  const Function function{.name = "f", .parameters = {make_var("data", DType::U64)}, .kernels = {{.grid = grid}}};
  return [signature = host::signature_of(function, runtime::Memory::Host),
          code = runtime::load_host_code(host::launch_plan_of(function), {kernel}, nullptr)](void* data) {
    Call call(signature);
    call.set_scalar(0, reinterpret_cast<uint64_t>(data));
    call.finish();
    code->launch(call, nullptr);
  };
}

std::vector<int> visits_of(const runtime::HostKernel& kernel) {
  std::vector<int> visits(kBlocks);
  launcher_of(kernel, {integer(7), integer(11), integer(13)})(visits.data());
  return visits;
}

bool visits_each_block_once() { return visits_of({count_visits, 100}) == std::vector<int>(kBlocks, 1); }

TEST(HostLauncher, RunsEachBlockOnceForManyCallersAtATime) {
  std::atomic<int> right = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int round = 0; round < 100; ++round) right += visits_each_block_once() ? 1 : 0;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 400);
}

TEST(HostLauncher, KeepsTinyWorkToOneThreadUntilItGrows) {
  struct Probe {
    bool slow = false;
    std::atomic<int> batches = 0;
  };
  const runtime::HostEntry entry = [](const uint64_t* arguments, const int64_t*, int64_t, int64_t, void*) {
    Probe& probe = *reinterpret_cast<Probe*>(arguments[0]);
    ++probe.batches;
    if (probe.slow) std::this_thread::sleep_for(std::chrono::milliseconds(15));
    return static_cast<const char*>(nullptr);
  };
  if (runtime::thread_count() == 1) GTEST_SKIP() << "there is one thread";
  const auto launch = launcher_of({entry}, {integer(4)});
  // Shared work goes block by block here. A thread on its own tries one block, and then takes the rest at once.
  const auto is_shared = [&](bool slow) {
    Probe probe{slow};
    launch(&probe);
    return probe.batches == 4;
  };
  EXPECT_TRUE(is_shared(false));
  int tries = 0;
  while (is_shared(false)) ASSERT_LT(++tries, 10000);
  EXPECT_TRUE(is_shared(true));
}

TEST(HostLauncher, LetsABlockWaitForTheOneBeforeIt) {
  const runtime::HostEntry entry = [](const uint64_t* arguments, const int64_t*, int64_t first, int64_t last, void*) {
    auto& done = *reinterpret_cast<std::atomic<int64_t>*>(arguments[0]);
    while (done != first) std::this_thread::yield();
    done = last;
    return static_cast<const char*>(nullptr);
  };
  const auto launch = launcher_of({entry}, {integer(100)});
  for (int round = 0; round < 20; ++round) {
    std::atomic<int64_t> done = 0;
    launch(&done);
    EXPECT_EQ(done, 100);
  }
}

TEST(HostLauncher, RepeatsWhileBlocksPauseAtGridBarriers) {
  EXPECT_EQ(visits_of({pause_twice, sizeof(int), true}), std::vector<int>(kBlocks, 3));
}

TEST(HostLauncher, ReportsAFailedAssertionAndAWorkspaceThatCannotBeHad) {
  const runtime::HostEntry fail = [](const uint64_t*, const int64_t*, int64_t, int64_t, void*) { return "x is odd"; };
  EXPECT_THAT([&] { visits_of({fail}); }, ThrowsMessage<DeviceError>(HasSubstr("f stopped: x is odd")));
  EXPECT_THAT([] { visits_of({count_visits, int64_t{1} << 60}); }, ThrowsMessage<DeviceError>(HasSubstr("no memory")));
  EXPECT_THAT([] { visits_of({count_visits, INT64_MAX}); }, ThrowsMessage<DeviceError>(HasSubstr("no memory")));
  EXPECT_TRUE(visits_each_block_once());
}

TEST(HostLauncher, RefusesAGridWhoseBlocksCannotBeCounted) {
  const Expr extent = integer(int64_t{1} << 32, DType::I64);
  const auto launch = launcher_of({count_visits}, {extent, extent});
  EXPECT_THAT([&] { launch(nullptr); }, ThrowsMessage<DeviceError>(HasSubstr("more than 2^63 blocks")));
}

TEST(HostLauncher, WorksInAForkedChild) {
  ASSERT_TRUE(visits_each_block_once());
  const pid_t child = fork();
  if (child == 0) _exit(visits_each_block_once() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tw
