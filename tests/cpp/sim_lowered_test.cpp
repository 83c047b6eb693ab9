// Kernels as the compiler lowers them are correct, and are reported once any of their synchronisation is taken out.

#include <set>

#include "ir/printer.h"
#include "ir/walk.h"
#include "sim_fixture.h"
#include "targets/gpu/lower.h"

namespace tw::sim {
namespace {

Function lower_for(int capability, Function function) {
  function.assumptions.aligned = function.assumptions.disjoint = true;
  Context context;
  context.options.verify = true;
  return gpu::lower(function, gpu::Device::of(capability), context);
}

bool is_a(const Stmt& stmt, Opcode opcode) {
  return as<Instruction>(stmt) != nullptr && as<Instruction>(stmt)->opcode == opcode;
}

/// Takes out each statement that `matches`, one at a time.
void expect_each_is_missed(const Bench& bench, const Function& lowered,
                           const std::function<bool(const Stmt&)>& matches) {
  for (int victim = 0;; ++victim) {
    Function broken = lowered;
    int seen = 0;
    Stmt removed;
    broken.kernels[0].body = rewrite(lowered.kernels[0].body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (!matches(stmt) || seen++ != victim) return std::nullopt;
      removed = stmt;
      return Block{};
    });
    if (!removed) {
      EXPECT_GT(victim, 0) << "the kernel has no such statement";
      return;
    }
    EXPECT_TRUE(mentions(Bench(bench).run_function(broken, Level::Thread), {"kernel.py:"}))
        << "without number " << victim << " of " << to_string(Block{removed});
  }
}

class LoweredKernel : public testing::Test {
 protected:
  /// Lowers the bench's kernel, and checks it against the reference.
  void lower(int capability, const Bench& bench, const Function& function, const Buffer& out) {
    untouched_.emplace(bench);
    lowered_ = lower_for(capability, function);
    Bench reference = bench;
    Bench simulated = bench;
    ASSERT_EQ(reference.run_function(function, Level::Tile), "");
    ASSERT_EQ(simulated.run_function(lowered_, Level::Thread), "");
    ASSERT_EQ(simulated.values(out), reference.values(out));
  }

  void lower_gemm(int capability) {
    constexpr int kM = 768;
    constexpr int kN = 128;
    constexpr int kK = 384;
    Bench bench(128, kM / 128);
    const Buffer a = bench.tensor("a", DType::F16, {kM, kK}, [](int64_t i) { return i * i / 7 % 5 - 2; });
    const Buffer b = bench.tensor("b", DType::F16, {kK, kN}, [](int64_t i) { return i * i / 11 % 3 - 1; });
    const Buffer c = bench.output("c", DType::F16, {kM, kN});
    const Buffer a_tile = bench.on_chip("a_tile", DType::F16, Scope::Shared, {128, 64});
    const Buffer b_tile = bench.on_chip("b_tile", DType::F16, Scope::Shared, {64, kN});
    const Buffer sums = bench.on_chip("sums", DType::F32, Scope::Fragment, {128, kN});
    bench.kernel.launch = {};
    bench.kernel.span = line(Barrier{})->span;
    const Var k = make_var("k");
    const auto all = Region::whole;
    const auto box = [](const Buffer& tensor, const Expr& row, const Expr& column, const Buffer& like) {
      return Region{tensor, {row, column}, tile_shape(like), {Expr(), Expr()}};
    };
    const Block step{line(Copy{box(a, bench.block * 128, k * 64, a_tile), all(a_tile), real(0, DType::F16)}),
                     line(Copy{box(b, k * 64, integer(0), b_tile), all(b_tile), real(0, DType::F16)}),
                     line(Gemm{all(a_tile), all(b_tile), all(sums), false, false, boolean(false)})};
    const Function function = bench.function(
        {line(Fill{all(sums), real(0)}), line(For{k, integer(0), integer(kK / 64), step, LoopKind::Pipelined, 3}),
         line(Copy{all(sums), box(c, bench.block * 128, integer(0), sums), real(0)})});
    lower(capability, bench, function, c);
  }

  void expect_missed(const std::function<bool(const Stmt&)>& matches) const {
    expect_each_is_missed(*untouched_, lowered_, matches);
  }
  void expect_missed(Opcode opcode) const {
    SCOPED_TRACE(name_of(opcode));
    expect_missed([&](const Stmt& stmt) { return is_a(stmt, opcode); });
  }
  /// Only those inside loops: the compiler may put a spare one before a loop.
  void expect_barriers_missed() const {
    std::set<Stmt> repeated;
    visit(lowered_.kernels[0].body, [&](const Stmt& stmt) {
      if (const auto* loop = as<For>(stmt)) repeated.insert(loop->body.begin(), loop->body.end());
    });
    expect_missed([&](const Stmt& stmt) { return as<Barrier>(stmt) != nullptr && repeated.contains(stmt); });
  }

 private:
  std::optional<Bench> untouched_;
  Function lowered_;
};

TEST_F(LoweredKernel, HopperGemm) {
  ASSERT_NO_FATAL_FAILURE(lower_gemm(90));
  for (const Opcode opcode : {Opcode::MbarrierWait, Opcode::WgmmaWait, Opcode::WgmmaFence, Opcode::FenceProxyAsync,
                              Opcode::BulkWaitRead, Opcode::FenceMbarrierInit, Opcode::AwaitEarlierKernels}) {
    expect_missed(opcode);
  }
}

TEST_F(LoweredKernel, AmpereGemm) {
  ASSERT_NO_FATAL_FAILURE(lower_gemm(80));
  expect_missed(Opcode::CpAsyncWait);
  expect_barriers_missed();
}

TEST_F(LoweredKernel, SharedExchange) {
  constexpr int kWidth = 256;
  Bench bench(128);
  const Buffer x = bench.tensor("x", DType::I32, {kWidth}, [](int64_t i) { return i * i; });
  const Buffer ping = bench.shared("ping", DType::I32, kWidth);
  const Buffer pong = bench.shared("pong", DType::I32, kWidth);
  bench.kernel.launch = {};
  const auto each = [](const Buffer& to, const Buffer& from, int shift) {
    const Var i = make_var("i");
    return line(Parallel{{i}, {integer(kWidth)}, {line(Store{at(to, i), get(from, (i + shift) % kWidth) + i})}});
  };
  const Function function =
      bench.function({each(ping, x, 0), repeat(make_var("round"), 5, {each(pong, ping, 101), each(ping, pong, 77)}),
                      each(x, ping, 50)});
  ASSERT_NO_FATAL_FAILURE(lower(90, bench, function, x));
  expect_barriers_missed();
}

}  // namespace
}  // namespace tw::sim
