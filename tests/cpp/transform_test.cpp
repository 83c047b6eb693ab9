#include <gtest/gtest.h>

#include <array>
#include <bit>

#include "ir/printer.h"
#include "ir/walk.h"
#include "print_expr.h"
#include "sim/simulate.h"
#include "transform/expand_tiles.h"
#include "transform/flatten.h"
#include "transform/simplify.h"

namespace tw {
namespace {

constexpr int64_t kRows = 10;
constexpr int64_t kColumns = 12;

Expr guarded(const Buffer& buffer, const std::vector<Expr>& indices) {
  return place(buffer, indices, in_bounds(buffer, indices));
}

Region box(const Buffer& buffer, int64_t row, int64_t column, std::vector<int64_t> extents) {
  return {buffer, {integer(row), integer(column)}, std::move(extents), {{}, {}}};
}

Stmt copy(const Region& source, const Region& destination) {
  return make_stmt(Copy{source, destination, integer(0, source.buffer->dtype)});
}

class TransformTest : public testing::Test {
 protected:
  TransformTest() { function.parameters = {in, out}; }

  [[nodiscard]] Kernel kernel(Block body) const {
    Kernel result;
    result.name = "main";
    result.grid = {integer(1)};
    result.block_vars = {block};
    result.thread = thread;
    result.threads = 4;
    result.body = std::move(body);
    return result;
  }

  /// Loads `tile` and `fragment` from the input, runs the body, and stores `tile` to the output.
  [[nodiscard]] Kernel around(const Block& body) const {
    Block all = {make_stmt(Allocate{tile}), make_stmt(Allocate{fragment}), copy(Region::whole(in), Region::whole(tile)),
                 copy(Region::whole(in), Region::whole(fragment))};
    append(all, body);
    all.push_back(copy(Region::whole(tile), Region::whole(out)));
    return kernel(all);
  }

  [[nodiscard]] std::vector<float> run(const Kernel& program) const {
    std::vector<float> input(kRows * kColumns);
    for (size_t n = 0; n < input.size(); ++n) input[n] = static_cast<float>(n * 7 % 23) - 11;
    std::vector<float> output(input.size());
    Function whole = function;
    whole.kernels = {program};
    verify(whole, program, Level::Tile);
    const std::array addresses = {std::bit_cast<uint64_t>(input.data()), std::bit_cast<uint64_t>(output.data())};
    sim::simulate(whole, Level::Tile, addresses, {});
    return output;
  }

  [[nodiscard]] Kernel expanded(Kernel program) const {
    program.body =
        rewrite_with_facts(program.body, Facts(function, program), [&](const Stmt& stmt, const Facts& facts) {
          std::optional<Block> loops;
          for_each_region(stmt, [&](const Region&) { loops = expand_tile_operation(function, stmt, facts); });
          return loops;
        });
    return program;
  }

  [[nodiscard]] Stmt parallel(const Expr& destination, const Expr& value) const {
    return make_stmt(Parallel{{i, j}, {integer(4), integer(8)}, {make_stmt(Store{destination, value})}});
  }
  [[nodiscard]] Stmt recognized(const Stmt& loop) const { return recognize_copies(function, kernel({loop})).body[0]; }
  [[nodiscard]] Block simplified(Block body) const { return simplify(function, kernel(std::move(body))).body; }
  [[nodiscard]] Stmt set(const Expr& column) const {
    return make_stmt(Store{guarded(out, {integer(0), column}), real(1)});
  }

  Buffer in = make_tile("in", DType::F32, Scope::Global, {kRows, kColumns});
  Buffer out = make_tile("out", DType::F32, Scope::Global, {kRows, kColumns});
  Buffer tile = make_tile("tile", DType::F32, Scope::Shared, {kRows, kColumns});
  Buffer fragment = make_tile("fragment", DType::F32, Scope::Fragment, {kRows, kColumns});
  Var block = make_var("block");
  Var thread = make_var("thread");
  Var i = make_var("i");
  Var j = make_var("j");
  Function function;
};

TEST_F(TransformTest, ExpansionsMeanWhatTheOperationsMean) {
  Region cut = box(in, -2, 5, {6, 9});
  cut.ends[0] = integer(3);
  const Block operations = {
      make_stmt(Copy{cut, box(tile, 1, 1, {6, 9}), real(5)}),
      copy(box(tile, 0, 0, {8, 8}), box(tile, 1, 2, {8, 8})),
      copy(box(in, 3, 0, {1, 7}), box(tile, 2, 4, {7, 1})),
      copy(box(in, 3, 3, {1, 1}), box(tile, 2, 4, {1, 1})),
      make_stmt(Fill{box(tile, 0, 0, {5, 5}), load(place(tile, {integer(1), integer(1)})) + real(1)}),
      make_stmt(Gemm{box(fragment, 0, 0, {3, 5}), box(fragment, 2, 1, {5, 4}), box(tile, 1, 1, {3, 4}), false, false,
                     boolean(false)}),
      make_stmt(
          Gemm{box(tile, 0, 0, {5, 3}), box(tile, 2, 1, {4, 5}), box(tile, 1, 1, {3, 4}), true, true, eq(block, 0)}),
      make_stmt(Reduce{box(fragment, 1, 1, {6, 7}), box(tile, 0, 0, {1, 7}), 0, {Op::Add}, false}),
      make_stmt(Reduce{box(tile, 0, 0, {6, 7}), box(tile, 2, 0, {1, 6}), 1, {Op::Max, true}, true}),
      make_stmt(Scan{Region::whole(tile), Region::whole(tile), 0, {Op::Add}, false}),
      make_stmt(Scan{box(tile, 0, 0, {4, 9}), box(tile, 0, 1, {4, 9}), 1, {Op::Min}, true}),
  };
  for (const Stmt& operation : operations) {
    SCOPED_TRACE(to_string(Block{operation}));
    const Kernel program = around({operation});
    const std::vector<float> expected = run(program);
    EXPECT_NE(expected, run(around({})));
    EXPECT_EQ(run(expanded(program)), expected);
    EXPECT_EQ(run(simplify(function, flatten(function, expanded(program)))), expected);
  }
}

TEST_F(TransformTest, CopiesWithVaryingOperandsBelongToEachThread) {
  const Region row = {tile, {thread, integer(0)}, {1, kColumns}, {{}, {}}};
  const Stmt by_one = make_stmt(If{eq(thread, 2), {make_stmt(Fill{box(tile, 9, 0, {1, kColumns}), real(3)})}, {}});
  const Kernel program = expand_thread_tiles(function, around({make_stmt(Fill{row, real(3)}), by_one}));
  EXPECT_NE(as<Copy>(program.body.back()), nullptr);
  EXPECT_FALSE(any_of(program.body, [](const Stmt& stmt) { return as<Fill>(stmt) != nullptr; }));
  const Block whole = {make_stmt(Fill{box(tile, 0, 0, {4, kColumns}), real(3)}), as<If>(by_one)->then[0]};
  EXPECT_EQ(run(program), run(around(whole)));
}

TEST_F(TransformTest, RecognizesCopiesAndFills) {
  const Stmt loop = parallel(place(tile, {i, j}), load(guarded(in, {i + 8, j - 1})));
  ASSERT_NE(as<Copy>(recognized(loop)), nullptr);
  EXPECT_EQ(run(around({recognized(loop)})), run(around({loop})));
  EXPECT_NE(as<Fill>(recognized(parallel(place(tile, {j, i + 1}), real(2)))), nullptr);

  const Buffer half = make_tile("half", DType::F16, Scope::Shared, {4, 8});
  EXPECT_NE(as<Copy>(recognized(parallel(place(half, {i, j}), cast(DType::F16, load(guarded(in, {i, j})))))), nullptr);
}

TEST_F(TransformTest, LeavesOtherLoopsAlone) {
  const Expr element = load(guarded(in, {i, j}));
  for (const Expr& value :
       {load(guarded(in, {j, i})), load(guarded(in, {i, j * 2})), load(guarded(in, {i, integer(0)})),
        load(place(in, {i, j}, lt(j, 3))), load(place(tile, {i + 4, j})), element + element,
        cast(DType::F32, cast(DType::F16, element))}) {
    const Stmt loop = parallel(place(tile, {i, j}), value);
    EXPECT_EQ(recognized(loop), loop) << value;
  }
}

TEST_F(TransformTest, SimplifyDropsWhatDoesNothing) {
  const Var column = make_var("column");
  const Block body = simplified({
      make_stmt(Allocate{tile}),
      make_stmt(Let{j, cast(DType::I32, load(place(in, {block, block})))}),
      make_stmt(For{i, integer(0), block, {set(i)}}),
      make_stmt(For{i, integer(3), integer(4), {make_stmt(Let{column, i + thread}), set(column), set(column + 20)}}),
      make_stmt(If{lt(4, thread), {set(thread)}, {}}),
  });
  ASSERT_EQ(body.size(), 1);
  EXPECT_EQ(as<Store>(body[0])->place, place(out, {integer(0), thread + 3}));
}

TEST_F(TransformTest, SimplifyKeepsJumpsCallsAndScopes) {
  const Stmt jumps = make_stmt(For{i, integer(0), integer(1), {make_stmt(Break{}), set(i)}});
  const Stmt call = make_stmt(Let{j, call_extern(DType::I32, "next", {})});
  EXPECT_EQ(simplified({jumps, call}).size(), 2);

  const Stmt scope = make_stmt(If{lt(thread, 9), {make_stmt(Let{j, thread / 2}), set(j)}, {}});
  EXPECT_NO_THROW(verify(function, kernel(simplified({scope, scope})), Level::Tile));
}

TEST_F(TransformTest, SimplifyDropsEndsThatCutNothing) {
  const Expr low = cast(DType::I32, load(place(in, {block, block})));
  const auto end_after = [&](const Expr& end) {
    const Region region = {out, {low, integer(0)}, {4, 1}, {end, {}}};
    return as<Fill>(simplified({make_stmt(Fill{region, real(0)})})[0])->destination.ends[0];
  };
  EXPECT_EQ(end_after(low + 4), Expr());
  EXPECT_EQ(end_after(minimum(low + 4, kRows)), Expr());
  EXPECT_EQ(end_after(minimum(low + 4, 7)), integer(7));
  EXPECT_NE(end_after(low + 3), Expr());
}

TEST_F(TransformTest, OffsetsAreWideOnlyWhereTheyMustBe) {
  const Facts facts;
  const Buffer huge = make_tile("huge", DType::I8, Scope::Global, {1 << 16, 1 << 16});
  EXPECT_EQ(flat_offset(in, {i, j}, facts), i * kColumns + j);
  EXPECT_EQ(flat_offset(huge, {i, j}, facts), cast(DType::I64, i) * 65536 + cast(DType::I64, j));
  EXPECT_EQ(flat_offset(in, {i, ramp(j, integer(1), 4)}, facts), ramp(i * kColumns + j, integer(1), 4));
}

}  // namespace
}  // namespace tw
