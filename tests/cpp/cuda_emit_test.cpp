#include <map>

#include "cuda_fixture.h"
#include "ir/scalar.h"
#include "support/error.h"

namespace tw {
namespace {

using testing::HasSubstr;
using testing::Not;

std::vector<DType> all_types() {
  std::vector<DType> types;
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) types.push_back(static_cast<DType>(i));
  return types;
}

bool is_defined_on(Op op, DType dtype) {
  try {
    return static_cast<bool>(make(op, std::vector<Expr>(info(op).arity, make_var("x", dtype))));
  } catch (const InternalError&) {
    return false;
  }
}

class CudaEmit : public CudaTest {
 protected:
  /// A new element of the one tensor that has this type.
  Expr slot(DType dtype) {
    auto& [buffer, used] = tensors_[dtype];
    if (!buffer) buffer = tensor(std::string(name_of(dtype)) + "s", dtype);
    return at(buffer, used++);
  }
  void keep(const Expr& value) { add(Store{slot(value->dtype), value}); }

 private:
  std::map<DType, std::pair<Buffer, int>> tensors_;
};

TEST_F(CudaEmit, EveryConversionAssembles) {
  for (const DType from : all_types()) {
    keep(constant(lowest(from)));
    for (const DType to : all_types()) {
      keep(cast(to, load(slot(from))));
      if (bits(to) == bits(from)) keep(reinterpret(to, load(slot(from))));
    }
  }
  for (const int capability : {80, 90}) expect_all_in_registers(capability);
}

TEST_F(CudaEmit, EveryOperationAssembles) {
  for (const DType dtype : all_types()) {
    // Narrow floats call the F32 functions, which are slow to compile.
    const Op last = is_float(dtype) && bits(dtype) < 32 ? Op::Exp : Op::CopySign;
    for (Op op = Op::Add; op <= last; op = static_cast<Op>(static_cast<int>(op) + 1)) {
      if (!is_defined_on(op, dtype) || dtype == DType::TF32) continue;
      std::vector<Expr> args(info(op).arity);
      for (Expr& arg : args) arg = load(slot(dtype));
      keep(make(op, args));
    }
  }
  EXPECT_EQ(assemble(90).kernels.size(), 1);
  options.fast_math = true;
  EXPECT_THAT(source(), HasSubstr("ex2.approx"));
  EXPECT_EQ(assemble(80).kernels.size(), 1);
}

TEST_F(CudaEmit, GuardsGoOnlyWhereRangesNeedThem) {
  const Var n = scalar("n");
  const Buffer out = tensor("out", DType::I32);
  for (const Expr& value :
       {block * 128 + thread, n + thread, thread / 3, n / 3, n % 8, binary(Op::Shl, thread, n), thread / 64}) {
    add(Store{at(out, 0), value});
  }
  const std::string text = source();
  for (const char* line : {"= block * 128 + thread;", "= tw_add(n, thread);", "= int(u32(thread) / u32(3));",
                           "= tw_floordiv_s32(n, 3);", "= n & 7;", "= tw_shift_left_s32(thread, n);", "= warp >> 1;"}) {
    EXPECT_THAT(text, HasSubstr(line));
  }
}

TEST_F(CudaEmit, ConstantsKeepTheirBits) {
  for (const Expr& value :
       {real(0.1), real(-0.0), constant({DType::F32, 0x7fc12345}), real(1e-45), real(1.5, DType::BF16)}) {
    keep(value);
  }
  const std::string text = source();
  for (const char* spelling :
       {"0.1f;", "-0.0f;", "__uint_as_float(0x7fc12345u)", "__uint_as_float(0x1u)", "bf16(0x3fc0)"}) {
    EXPECT_THAT(text, HasSubstr(spelling));
  }
}

TEST_F(CudaEmit, AnyNameBecomesAnIdentifier) {
  Expr sum = real(0);
  for (const char* name : {"int", "threadIdx", "größe", "行", "列", "x", "x", "x_1", "__device__", "tw_add", "expf",
                           "u32", "NULL", "INT_MAX", "1st", "", "a; b", "linux", "warp"}) {
    sum = sum + make(Op::Exp, {scalar(name, DType::F32)});
  }
  keep(sum + cast(DType::F32, thread / 32 + scalar("n")));
  expect_all_in_registers();
}

TEST_F(CudaEmit, MessagesStayText) {
  const std::string message =
      "100%s \"sure\"\\\n?"
      "?/ é7";
  add(Print{{message, " ", ""}, {thread, scalar("h", DType::F16)}});
  add(Assert{lt(thread, scalar("n")), message});
  EXPECT_THAT(source(), HasSubstr(R"(printf("100%%s \"sure\"\\\n\?\?/ \303\2517%lld %g\n")"));
  EXPECT_EQ(assemble().kernels.size(), 1);
  add(Evaluate{call_extern(DType::I32, "f(); g", {})});
  EXPECT_THROW(source(), CompileError);
}

TEST_F(CudaEmit, ImportedSourceSeesTheToolkitsTypes) {
  kernel.imported_source = R"(#define n 3
typedef int u32;
__device__ __half twice(__half x) { return x + x; }
template <int N> __device__ void put(const __nv_bfloat16* from, __nv_bfloat16* to) { *to = from[N]; })";
  keep(call_extern(DType::F16, "twice", {scalar("twice", DType::F16)}));
  add(Evaluate{call_extern(DType::I32, "put<2>", {slot(DType::BF16), at(local("pair", DType::BF16, 2), scalar("n"))})});
  EXPECT_EQ(assemble().kernels.size(), 1);
}

TEST_F(CudaEmit, OnlyUnwrittenDisjointTensorsAreRestricted) {
  const Buffer in = tensor("in", DType::F32);
  add(Store{at(tensor("out", DType::F32), thread), load(at(in, thread))});
  EXPECT_THAT(source(), HasSubstr("const float* __restrict__ in,\n    float* out)"));
  function.assumptions.disjoint = false;
  EXPECT_THAT(source(), Not(HasSubstr("__restrict__")));
}

TEST_F(CudaEmit, PolledMemoryIsReadEachTime) {
  const Buffer flags = tensor("flags", DType::I32);
  add(While{eq(load(at(flags, block)), 0), {}});
  add(Store{at(flags, block + 1), integer(1)});
  EXPECT_THAT(source(), HasSubstr("((volatile int*)flags)[block]"));
}

TEST_F(CudaEmit, EveryAtomicAssembles) {
  const Expr mask = lt(thread, scalar("n"));
  int count = 0;
  for (const DType dtype : all_types()) {
    for (const Buffer& target : {tensor("global", dtype), shared("shared", dtype, 128)}) {
      for (const Op op : {Op::Add, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor}) {
        if (!is_defined_on(op, dtype)) continue;
        const Var previous = ++count % 7 < 3 ? make_var("previous", dtype) : Var();
        add(Atomic{op, at(target, thread, 1, mask), load(slot(dtype)), static_cast<MemoryOrder>(count % 5), previous});
        if (previous) keep(previous);
      }
    }
  }
  for (const int capability : {80, 90}) expect_all_in_registers(capability);
}

TEST_F(CudaEmit, VectorAtomicsUseWhatTheDeviceHas) {
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
    const Expr value = load(at(tensor("in", dtype), thread * 4, 4));
    add(Atomic{Op::Add, at(tensor("out", dtype), thread * 4, 4), value, MemoryOrder::Relaxed, {}});
    add(Atomic{Op::Add, at(shared("sums", dtype, 512), thread * 4, 4), value, MemoryOrder::Relaxed, {}});
  }
  EXPECT_THAT(source(90), HasSubstr("global.add.v4.f32"));
  EXPECT_THAT(source(80), HasSubstr("global.add.noftz.f16x2"));
  for (const int capability : {80, 90}) expect_all_in_registers(capability);
}

TEST_F(CudaEmit, VectorMovesKeepLocalsInRegisters) {
  const Expr mask = lt(thread, scalar("n"));
  for (const DType dtype : {DType::Bool, DType::I4, DType::F8E4M3, DType::BF16, DType::F32, DType::F64}) {
    const Buffer in = tensor("in", dtype);
    const Buffer out = tensor("out", dtype);
    const Buffer floats = tensor("floats", DType::F32);
    const Buffer tile = shared("tile", dtype, 128 * 32);
    for (int lanes = 2; lanes * bits(dtype) <= 128; lanes *= 4) {
      const Buffer held = local("held", dtype, 2 * lanes);
      const Expr mine = thread * lanes;
      loop(2, [&](const Var& i) {
        add(Store{at(held, i * lanes, lanes), load(at(in, mine + i * 4096, lanes, mask), integer(1, dtype))});
      });
      add(Store{at(held, 1), load(at(held, lanes))});
      add(Store{at(tile, mine, lanes), load(at(held, 0, lanes))});
      add(Barrier{});
      const Var vector = make_var("vector", dtype, lanes);
      add(Let{vector, load(at(tile, (thread ^ 1) * lanes, lanes))});
      add(Store{at(out, mine, lanes, mask), vector});
      add(Store{at(out, mine + 8192, lanes), cast(dtype, load(at(floats, mine, lanes)))});
    }
  }
  EXPECT_THAT(source(), HasSubstr("tw_f32_to_bf16x2(__uint_as_float(floats"));
  for (const int capability : {80, 90}) expect_all_in_registers(capability);
}

TEST_F(CudaEmit, RolesGetBarriersThatNothingElseUses) {
  kernel.threads = 288;
  const Block waits = {make_stmt(Barrier{})};
  add(Barrier{thread / 128 + 1, integer(128)});
  add(Role{"first", 0, 128, 0, waits});
  add(Role{"second", 128, 128, 0, waits});
  add(Role{"warp", 256, 32, 0, waits});
  add(Role{"first again", 0, 128, 0, {make_stmt(GridBarrier{})}});
  const std::string text = source();
  for (const char* part : {"bar.sync 4, 128", "} else if (4 <= warp && warp < 8) {", "bar.sync 5, 128",
                           "__syncwarp(0xffffffffu)", "\n  if (warp < 4) {  // \"first again\""}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  expect_all_in_registers();
  add(Barrier{scalar("id"), integer(32)});
  EXPECT_THROW(source(), CompileError);
}

}  // namespace
}  // namespace tw
