#include "analysis/effects.h"

#include <gtest/gtest.h>

#include "analysis/uniformity.h"

namespace tw {
namespace {

Expr first(const Buffer& buffer) { return place(buffer, {integer(0)}); }
Stmt set(const Buffer& buffer, const Expr& value) { return make_stmt(Store{first(buffer), value}); }

class ProgramTest : public testing::Test {
 protected:
  ProgramTest() {
    function.parameters = {a, b};
    function.scratch = {scratch};
  }

  [[nodiscard]] Kernel kernel(Block body) const {
    Kernel result;
    result.thread = thread;
    result.body = std::move(body);
    return result;
  }
  [[nodiscard]] Stmt parallel(Block body) const { return make_stmt(Parallel{{i}, {integer(8)}, std::move(body)}); }
  [[nodiscard]] Stmt serial(Block body) const { return make_stmt(For{i, integer(0), integer(8), std::move(body)}); }

  Buffer a = make_tile("a", DType::I32, Scope::Global, {8});
  Buffer b = make_tile("b", DType::I32, Scope::Global, {8});
  Buffer scratch = make_tile("scratch", DType::I32, Scope::Global, {8});
  Buffer tile = make_tile("tile", DType::I32, Scope::Shared, {8});
  Buffer local = make_tile("local", DType::I32, Scope::Local, {1});
  Buffer other_local = make_tile("other_local", DType::I32, Scope::Local, {1});
  Var thread = make_var("thread");
  Var i = make_var("i");
  Function function;
};

TEST_F(ProgramTest, EffectsSeparateReadsFromWrites) {
  const Buffer view = make_view(tile, "view", DType::I32, {integer(4)});
  const Effects store = effects_of(make_stmt(Store{place(view, {load(first(a))}), load(first(b))}));
  EXPECT_EQ(store.reads, (BufferSet{a, b}));
  EXPECT_EQ(store.writes, BufferSet{tile});
  EXPECT_TRUE(store.escapes.empty());
  EXPECT_TRUE(store.touches(view));

  const Effects copy = effects_of(serial({make_stmt(Copy{Region::whole(a), Region::whole(tile), integer(0)})}));
  EXPECT_EQ(copy.reads, BufferSet{a});
  EXPECT_EQ(copy.writes, BufferSet{tile});

  const Effects fetch = effects_of(make_stmt(Instruction{Opcode::CpAsync, {first(tile), first(a), integer(16)}, {}}));
  EXPECT_EQ(fetch.reads, BufferSet{a});
  EXPECT_EQ(fetch.writes, BufferSet{tile});
}

TEST_F(ProgramTest, ExternCallsReachWhatTheirAddressesDo) {
  const Effects direct = effects_of(call_extern(DType::I32, "f", {first(tile)}));
  EXPECT_EQ(direct.escapes, BufferSet{tile});
  EXPECT_TRUE(depends(function, direct, effects_of(load(first(tile)))));
  EXPECT_FALSE(depends(function, direct, effects_of(load(first(a)))));
  const Effects indirect = effects_of(call_extern(DType::I32, "f", {make_var("pointer", DType::U64)}));
  EXPECT_TRUE(depends(function, effects_of(load(first(a))), indirect));
}

TEST_F(ProgramTest, ParametersAliasUnlessAssumedDisjoint) {
  const Buffer bound = make_tile("bound", DType::I32, Scope::Global, {8});
  const Effects write = effects_of(set(a, integer(1)));
  const Effects read = effects_of(load(first(b)));
  EXPECT_TRUE(depends(function, write, read));
  EXPECT_FALSE(depends(function, read, read));
  EXPECT_FALSE(may_alias(function, a, scratch));
  function.assumptions.disjoint = true;
  EXPECT_FALSE(depends(function, write, read));
  EXPECT_TRUE(may_alias(function, a, bound));
  EXPECT_FALSE(may_alias(function, tile, bound));
}

TEST_F(ProgramTest, VariationFlowsThroughDataAndBackEdges) {
  const Var early = make_var("early");
  const Var shared = make_var("shared");
  const Uniformity uniformity(
      kernel({serial({make_stmt(Let{early, load(first(local))}), set(local, thread),
                      make_stmt(Let{shared, load(place(a, {i}))}), set(other_local, shared)})}));
  EXPECT_FALSE(uniformity.is_uniform(early));
  EXPECT_TRUE(uniformity.is_uniform(shared));
  EXPECT_TRUE(uniformity.is_uniform(other_local));
}

TEST_F(ProgramTest, ATensorOverAVaryingAddressVaries) {
  const Buffer bound = make_tile("bound", DType::I32, Scope::Global, {8});
  const Uniformity uniformity(kernel({make_stmt(Bind{bound, cast(DType::U64, thread), {}, {}})}));
  EXPECT_FALSE(uniformity.is_uniform(load(first(bound))));
}

TEST_F(ProgramTest, VariationFlowsThroughControl) {
  const Stmt loop = serial({make_stmt(If{lt(thread, i), {make_stmt(Break{})}, {}}), set(local, integer(1))});
  const Stmt branch =
      make_stmt(If{lt(thread, 3), {make_stmt(Allocate{other_local}), set(other_local, integer(1))}, {}});
  const Uniformity uniformity(kernel({make_stmt(Allocate{local}), loop, branch}));
  EXPECT_FALSE(uniformity.has_uniform_control(loop));
  EXPECT_FALSE(uniformity.has_uniform_control(branch));
  EXPECT_FALSE(uniformity.is_uniform(local));
  EXPECT_TRUE(uniformity.is_uniform(other_local));
}

TEST_F(ProgramTest, FindsWhatObservesTheThreadCount) {
  const Stmt atomic = make_stmt(Atomic{Op::Add, first(a), integer(1), MemoryOrder::Relaxed, {}});
  for (const Stmt& stmt :
       {set(a, thread), atomic, set(a, load(first(a)) + 1), make_stmt(Barrier{integer(1), integer(64)}),
        parallel({set(local, i)}), make_stmt(Evaluate{call_extern(DType::I32, "f", {})})}) {
    EXPECT_EQ(thread_count_observer(kernel({set(b, integer(0)), stmt})), stmt);
  }
  EXPECT_EQ(thread_count_observer(kernel({set(local, load(first(local)) + 1), make_stmt(Barrier{}),
                                          parallel({atomic, make_stmt(Allocate{other_local}), set(other_local, i)})})),
            nullptr);
}

TEST_F(ProgramTest, FindsWhatObservesResidency) {
  function.assumptions.disjoint = true;
  const Stmt poll = make_stmt(While{eq(load(first(a)), 0), {}});
  const Stmt release = make_stmt(Atomic{Op::Add, first(b), integer(1), MemoryOrder::Release, {}});
  EXPECT_EQ(residency_observer(function, kernel({set(a, integer(1)), poll})), poll);
  EXPECT_EQ(residency_observer(function, kernel({serial({release})})), release);
  EXPECT_EQ(residency_observer(function, kernel({set(b, integer(1)), poll})), nullptr);
}

}  // namespace
}  // namespace tw
