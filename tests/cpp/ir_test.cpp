#include <gtest/gtest.h>

#include <thread>

#include "ir/context.h"
#include "ir/printer.h"
#include "ir/walk.h"
#include "support/error.h"

namespace tw {
namespace {

TEST(Expr, EqualStructureIsEqualIdentity) {
  const Var x = make_var("x");
  EXPECT_EQ(x * 2 + 1, x * 2 + 1);
  EXPECT_NE(x + 1, make_var("x") + 1);
  EXPECT_NE(real(0.0), real(-0.0));
  EXPECT_NE(call_extern(DType::I32, "f", {x}), call_extern(DType::I32, "g", {x}));
}

TEST(Expr, DigitsAreRowMajorAndTheFirstIsNotReduced) {
  const Var x = make_var("x");
  EXPECT_EQ(digits_of(x, {integer(2), integer(3), integer(5)}), (std::vector{x / 5 / 3, x / 5 % 3, x % 5}));
  EXPECT_EQ(digits_of(x, {integer(2)}), std::vector{x});
  EXPECT_TRUE(digits_of(x, {}).empty());
}

TEST(Expr, DeadNodesReleaseWhatTheyHold) {
  Buffer buffer = make_tile("a", DType::F32, Scope::Shared, {4});
  const std::weak_ptr<const BufferNode> watcher = buffer;
  Expr value = load(place(buffer, {integer(1)}));
  buffer.reset();
  EXPECT_FALSE(watcher.expired());
  value = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Expr, ThreadsAgreeWhileNodesDieAndReturn) {
  const Var x = make_var("x");
  const auto work = [&] {
    for (int i = 0; i < 20000; ++i) {
      const Expr first = x * (i % 7 + 2) + 1;
      ASSERT_EQ(first, x * (i % 7 + 2) + 1);
    }
  };
  const std::jthread other(work);
  work();
}

TEST(Expr, FoldsOnlyWhatIsExact) {
  const Var x = make_var("x");
  const Var y = make_var("y", DType::F32);
  EXPECT_EQ((x + 0) * 1 / 1, x);
  EXPECT_EQ(x % 1, integer(0));
  EXPECT_EQ(integer(-7) / 2, integer(-4));
  EXPECT_EQ((y + 0)->op, Op::Add);
  EXPECT_EQ(eq(y, y)->op, Op::Eq);
  EXPECT_EQ((call_extern(DType::I32, "next", {}) * 0)->op, Op::Mul);
}

TEST(Expr, OperandsAreWidenedOrRefused) {
  const Var x = make_var("x");
  EXPECT_EQ((x + make_var("y", DType::I64))->dtype, DType::I64);
  EXPECT_EQ((x * (int64_t{1} << 32))->dtype, DType::I64);
  EXPECT_EQ((ramp(x, integer(1), 4) * x)->args[1], broadcast(x, 4));
  EXPECT_THROW(x + real(1), InternalError);
  EXPECT_THROW(make(Op::Exp, {x}), InternalError);
}

TEST(Buffer, StridesCannotOverflow) {
  const Var n = make_var("n");
  const Buffer cube = make_buffer("a", DType::F32, Scope::Global, {n, n, n});
  EXPECT_EQ(cube->strides[0]->dtype, DType::I64);
  EXPECT_EQ(cube->strides[1], n);
  EXPECT_EQ(as_int(make_tile("b", DType::I8, Scope::Global, {2, 1 << 20, 1 << 20})->strides[0]), int64_t{1} << 40);
  EXPECT_THROW(make_tile("c", DType::I8, Scope::Global, {2, 1 << 30, 1 << 30, 1 << 30}), CompileError);
}

TEST(Region, ElementsPastAnEndDoNotExist) {
  const Region row = {
      make_tile("a", DType::F32, Scope::Global, {4, 10}), {integer(1), integer(4)}, {1, 8}, {{}, integer(7)}};
  EXPECT_TRUE(is_true(mask_of(row.at_squeezed({integer(2)}))));
  EXPECT_TRUE(is_false(mask_of(row.at_squeezed({integer(3)}))));
}

TEST(Walk, SharedSubtreesAreWalkedOnce) {
  const Var x = make_var("x");
  const Var y = make_var("y");
  const auto tower = [](Expr value) {
    for (int i = 0; i < 200; ++i) value = value * value;
    return value;
  };
  EXPECT_FALSE(uses(tower(x), y));
  EXPECT_EQ(substitute(tower(x), {{x, y}}), tower(y));
}

TEST(Walk, SubstitutionIsSimultaneous) {
  const Var x = make_var("x");
  const Var y = make_var("y");
  const Var z = make_var("z");
  EXPECT_EQ(substitute(x + z, {{x, y}, {y, x}, {z, integer(0)}}), y);
}

TEST(Walk, UnchangedStatementsKeepTheirIdentity) {
  const Var i = make_var("i");
  const Var n = make_var("n");
  const Stmt store = make_stmt(Store{place(make_tile("a", DType::I32, Scope::Shared, {4}), {i}), i});
  const Block loop = {make_stmt(For{i, integer(0), n, {store}})};
  EXPECT_EQ(substitute(loop, {{make_var("other"), n}}), loop);
  const Block bounded = substitute(loop, {{n, integer(4)}});
  EXPECT_EQ(as<For>(bounded[0])->body[0], store);
  EXPECT_EQ(to_string(bounded), "for i in range(4):\n  a[i] = i\n");
}

TEST(Walk, RedirectMovesViewsAndAxes) {
  const Buffer from = make_tile("a", DType::F32, Scope::Shared, {4, 8});
  const Buffer halves = make_view(from, "h", DType::F16, {integer(64)});
  const Buffer to = make_tile("ring", DType::F32, Scope::Shared, {3, 4, 8});
  const Buffer sums = make_tile("sums", DType::F32, Scope::Fragment, {4});
  const Block moved =
      redirect({make_stmt(Allocate{from}), make_stmt(Reduce{Region::whole(from), Region::whole(sums), 1, {}}),
                make_stmt(Store{place(halves, {integer(5)}), real(0, DType::F16)})},
               from, to, {make_var("stage")});
  EXPECT_EQ(as<Allocate>(moved[0])->buffer, to);
  EXPECT_EQ(to_string(Block{moved[1]}), "reduce(ring[stage, 0 :+ 4, 0 :+ 8], sums, add, axis=2, clear=True)\n");
  const Buffer& view = as<Store>(moved[2])->place->buffer;
  EXPECT_EQ(root(view), to);
  EXPECT_EQ(view->strides[0], integer(64));
}

TEST(Printer, BindsAsPythonAndTellsNamesApart) {
  const Var a = make_var("i");
  const Var b = make_var("i");
  EXPECT_EQ(to_string((a + b) * 2 - (a - b / 4)), "(i + i_1) * 2 - (i - i_1 // 4)");
}

class Verify : public testing::Test {
 protected:
  std::string complaint(const Block& body, Level level = Level::Tile) {
    Kernel kernel;
    kernel.grid = {integer(1)};
    kernel.block_vars = {make_var("block")};
    kernel.thread = make_var("thread");
    kernel.body = body;
    Context context;
    context.options.verify = true;
    try {
      context.after_pass("pass", {}, kernel, level);
    } catch (const InternalError& error) {
      return error.what();
    }
    return "";
  }

  void expect_complaint(const Block& body, const std::string& text, Level level = Level::Tile) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, text, complaint(body, level));
  }

  Var x = make_var("x");
  Buffer tile = make_tile("tile", DType::I32, Scope::Shared, {4, 4});
  Stmt allocate = make_stmt(Allocate{tile});
  Stmt let = make_stmt(Let{x, integer(1)});
  Stmt store = make_stmt(Store{place(tile, {x, x}), x});
};

TEST_F(Verify, Scopes) {
  const Stmt scoped = make_stmt(If{boolean(true), {let}, {let}});
  EXPECT_EQ(complaint({allocate, scoped, let, store}), "");
  expect_complaint({allocate, scoped, store}, "'x' is not in scope, in: tile[x, x] = x");
  expect_complaint({let, store}, "'tile' is not in scope");
  expect_complaint({let, scoped}, "'x' is defined twice");
  expect_complaint({make_stmt(Break{})}, "no loop to leave");
}

TEST_F(Verify, TypesAndLevels) {
  expect_complaint({allocate, let, make_stmt(Store{place(tile, {x, x}), real(1)})}, "the buffer's type");
  expect_complaint({allocate, let, store}, "flattened", Level::Thread);
  expect_complaint({allocate, make_stmt(Fill{Region::whole(tile), integer(0)})}, "lowered", Level::Thread);
  expect_complaint({make_stmt(Instruction{Opcode::CpAsyncWait, {}, {}})}, "number of operands", Level::Mixed);
  expect_complaint({make_stmt(Parallel{{x}, {integer(4)}, {make_stmt(Barrier{})}})}, "holds no barrier");
}

}  // namespace
}  // namespace tw
