// Random thread-level programs, in which threads exchange values under diverging control, against the simulator.

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "ir/printer.h"
#include "ir/walk.h"
#include "sim/simulate.h"
#include "targets/cpu/compile.h"

namespace tw {
namespace {

/// No two threads ever store to one element in one statement, so the lock-step meaning is unique.
class ProgramMaker {
 public:
  explicit ProgramMaker(uint64_t seed) : random_(seed), threads_(std::vector{7, 32, 50, 96}[seed % 4]) {}

  Function make() {
    Block body = {make_stmt(Allocate{shared_}), make_stmt(Allocate{local_})};
    body.push_back(make_stmt(Store{place(shared_, {thread_}), thread_ * 3}));
    for (int i = 0; i < 2; ++i) body.push_back(make_stmt(Store{place(local_, {integer(i)}), integer(i)}));
    append(body, block(3, false, 6));
    append(body, teamwork());
    body.push_back(element_wise());
    const Expr summary = load(place(shared_, {thread_})) * 31 + load(place(local_, {integer(0)})) * 7 +
                         load(place(local_, {integer(1)}));
    body.push_back(make_stmt(Store{place(global_, {thread_}), load(place(global_, {thread_})) * 17 + summary}));
    Kernel kernel{.name = "random",
                  .grid = {integer(1)},
                  .block_vars = {make_var("b")},
                  .threads = threads_,
                  .thread = thread_,
                  .body = body};
    return {.name = "random", .parameters = {global_}, .kernels = {kernel}};
  }

  [[nodiscard]] int threads() const { return threads_; }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  Buffer memory() { return below(2) == 0 ? shared_ : global_; }

  Expr value(int depth = 2) {
    switch (below(depth == 0 ? 5 : 9)) {
      case 0:
        return integer(below(9));
      case 1:
        return thread_;
      case 2:
        return vars_.empty() ? integer(1) : vars_[below(static_cast<int>(vars_.size()))];
      case 3:
        return load(place(local_, {integer(below(2))}));
      case 4:
        return load(place(memory(), {below(2) == 0 ? thread_ : integer(below(threads_))}));
      case 5:
        return load(place(memory(), {value(depth - 1) % threads_}));
      default:
        const Op op = std::vector{Op::Add, Op::Sub, Op::Mul, Op::BitXor}[below(4)];
        const Expr left = value(depth - 1);
        return binary(op, left, value(depth - 1));
    }
  }

  Expr condition() { return below(4) == 0 ? lt(thread_, below(threads_)) : lt(value() % 5, 3); }

  Block block(int depth, bool in_loop, int length = 3) {
    const size_t outer = vars_.size();
    Block result;
    for (int left = 1 + below(length); left > 0; --left) add_statement(result, depth, in_loop);
    vars_.resize(outer);
    return result;
  }

  /// A parallel loop of branches and loops over contiguous elements, which runs as vectors.
  Stmt element_wise() {
    const Var i = make_var("i");
    const std::function<Block(int)> statements = [&](int depth) {
      Block result;
      for (int left = 1 + below(3); left > 0; --left) {
        const Expr target = place(memory(), {i});
        const Expr number = load(place(memory(), {i})) + i * below(4);
        const int kind = below(depth == 0 ? 1 : 4);
        if (kind <= 1) result.push_back(make_stmt(Store{target, load(target) * 3 + number}));
        if (kind == 2) result.push_back(make_stmt(If{lt(number % 5, 3), statements(depth - 1), statements(depth - 1)}));
        if (kind == 3) result.push_back(make_stmt(For{make_var("k"), integer(0), integer(2), statements(depth - 1)}));
      }
      return result;
    };
    return make_stmt(Parallel{{i}, {integer(threads_ - below(3))}, statements(2)});
  }

  /// A parallel loop that carries a local, and a shuffle, in the whole block or in a role of its last warps.
  Block teamwork() {
    const Var i = make_var("i");
    const Expr cell = place(local_, {integer(0)});
    Block body = {make_stmt(Parallel{{i}, {integer(below(200))}, {make_stmt(Store{cell, load(cell) * 3 + i})}})};
    if (threads_ % 32 != 0) return body;
    const Var received = make_var("received");
    const Opcode opcode = below(2) == 0 ? Opcode::Shuffle : Opcode::ShuffleXor;
    body.push_back(make_stmt(Instruction{opcode, {value(), value() % 32}, received}));
    body.push_back(make_stmt(Store{place(local_, {integer(1)}), received}));
    if (threads_ == 32) return body;
    append(body, block(2, false));
    return {make_stmt(Role{"team", 32, threads_ - 32, 0, body}), make_stmt(Barrier{})};
  }

  void add_statement(Block& out, int depth, bool in_loop) {
    const auto add = [&](StmtKind kind) { out.push_back(make_stmt(std::move(kind))); };
    switch (below(depth == 0 ? 7 : 12)) {
      case 0:
        add(Let{make_var("v"), value()});
        return vars_.push_back(as<Let>(out.back())->var);
      case 1:
        return add(Store{place(local_, {integer(below(2))}), value()});
      case 2:
        return add(Store{place(memory(), {thread_}), value()});
      case 3:
        return add(Store{place(memory(), {(thread_ + below(threads_)) % threads_}), value()});
      case 4: {
        const Expr cell = place(memory(), {integer(below(threads_))});
        return add(Store{cell, load(cell) + 1});
      }
      case 5: {
        const Buffer target = memory();
        return add(Atomic{Op::Add, place(target, {value(1) % threads_}), value()});
      }
      case 6:
        if (in_loop) add(If{condition(), {below(2) == 0 ? make_stmt(Break{}) : make_stmt(Continue{})}, {}});
        return;
      case 7:
      case 8:
        return add(If{condition(), block(depth - 1, in_loop), below(2) == 0 ? block(depth - 1, in_loop) : Block{}});
      case 9: {
        const Buffer fuel = make_tile("fuel", DType::I32, Scope::Local, {1});
        const Expr left = place(fuel, {integer(0)});
        add(Allocate{fuel});
        add(Store{left, value(1) % 4});
        Block body = {make_stmt(Store{left, load(left) - 1})};
        append(body, block(depth - 1, true));
        return add(While{lt(0, load(left)), body});
      }
      default:
        For loop{make_var("i"), value(0) % 2, below(2) == 0 ? integer(3) : value(1) % 5};
        vars_.push_back(loop.var);
        loop.body = block(depth - 1, true);
        vars_.pop_back();
        return add(loop);
    }
  }

  std::mt19937_64 random_;
  int threads_;
  Var thread_ = make_var("t");
  Buffer global_ = make_buffer("G", DType::I32, Scope::Global, {integer(threads_)});
  Buffer shared_ = make_tile("S", DType::I32, Scope::Shared, {threads_});
  Buffer local_ = make_tile("L", DType::I32, Scope::Local, {2});
  std::vector<Var> vars_;
};

TEST(CpuThreads, KeepTheLockStepMeaning) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    ProgramMaker maker(seed);
    const Function function = maker.make();
    std::vector<int32_t> expected(maker.threads());
    std::iota(expected.begin(), expected.end(), -20);
    std::vector<int32_t> actual = expected;
    sim::simulate(function, Level::Tile, std::vector{reinterpret_cast<uint64_t>(expected.data())}, {});

    Context context{.options = {.verify = true}};
    const cpu::Compiled compiled = cpu::compile(function, context);
    const cpu::Loaded loaded = cpu::load(compiled.object, compiled.symbols);
    struct alignas(runtime::kWorkspaceAlignment) Page {};
    std::vector<Page> workspace(loaded.kernels[0].workspace_bytes / sizeof(Page) + 1);
    const auto address = reinterpret_cast<uint64_t>(actual.data());
    const int64_t grid[] = {1, 1, 1};
    ASSERT_EQ(loaded.kernels[0].entry(&address, grid, 0, 1, workspace.data()), nullptr);
    ASSERT_EQ(actual, expected) << "seed " << seed << "\n" << to_string(function);
  }
}

}  // namespace
}  // namespace tw
