// Machine code for every operation and conversion, on every type, against `evaluate`.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "ir/scalar.h"
#include "support/error.h"
#include "targets/cpu/compile.h"
#include "targets/llvm/toolchain.h"

// These are null unless LeakSanitizer is linked in.
extern "C" [[gnu::weak]] void __lsan_disable();
extern "C" [[gnu::weak]] void __lsan_enable();

namespace tw {
namespace {

constexpr int kTypes = static_cast<int>(DType::F64) + 1;

/// A packed array.
struct Array {
  Buffer buffer;
  std::vector<uint8_t> data;

  Array(DType dtype, int64_t count)
      : buffer(make_buffer("array", dtype, Scope::Global, {integer(count)})), data(bytes(dtype, count) + 8) {}

  [[nodiscard]] Scalar get(int64_t i) const {
    const int64_t bit = i * bits(buffer->dtype);
    uint64_t word = 0;
    std::memcpy(&word, &data[bit / 8], sizeof word);
    return from_bits(buffer->dtype, word >> (bit % 8));
  }

  void set(int64_t i, Scalar value) {
    const int64_t bit = i * bits(buffer->dtype);
    for (int byte = 0; byte < bytes(value.dtype); ++byte) data[bit / 8 + byte] |= value.bits >> (8 * byte) << (bit % 8);
  }
};

/// Ties, limits and their neighbours.
std::vector<Scalar> edge_values(DType dtype) {
  std::vector<Scalar> values;
  for (const double magnitude : std::vector<double>{
           0,     1,       2,         3,      0.25,      2.5,    7,      31,       64,    464,      61440,
           65520, 0x1p-25, 0x1.01p31, 0x1p31, 0x1.01p60, 0x1p63, 0x1p64, 0x1p-134, 1e300, INFINITY, NAN}) {
    for (const double sign : {1.0, -1.0}) {
      const uint64_t code = Scalar::of_float(dtype, sign * magnitude).bits;
      for (const uint64_t near : {code, code + 1, code - 1}) values.push_back(from_bits(dtype, near));
    }
  }
  return values;
}

bool same(Scalar a, Scalar b) {
  return a == b || (is_float(a.dtype) && std::isnan(a.as_float()) && std::isnan(b.as_float()));
}

/// Transcendental functions may end some places away, but on the same side of zero. cpu_math_test.cpp has their bounds.
bool close(Op op, Scalar a, Scalar b) {
  if (op < Op::Exp || op > Op::Tanh || op == Op::Sqrt || a.dtype == DType::F64) return false;
  if (!std::isfinite(a.as_float()) || !std::isfinite(b.as_float())) return false;
  return std::max(a.bits, b.bits) - std::min(a.bits, b.bits) <= (bits(a.dtype) == 32 ? 2 : 1);
}

bool takes(Op op, DType dtype) {
  if (op == Op::Dp4a) return dtype == DType::I32;
  const Operands kind = info(op).operands;
  if (dtype == DType::Bool)
    return kind == Operands::Any || kind == Operands::Bools || kind == Operands::IntegersOrBools;
  if (kind == Operands::Any || kind == Operands::Numbers) return true;
  return is_float(dtype) ? kind == Operands::Floats : kind == Operands::Integers || kind == Operands::IntegersOrBools;
}

struct Case {
  Op op;
  DType result;
  /// If set, a constant in place of the second input.
  std::optional<Scalar> second;
  /// Store the first input, then update it atomically with the second.
  bool atomic = false;
};

class CpuOperations : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      llvm::Machine::host(GetParam());
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  /// Each case runs in a parallel loop, whose odd count leaves a masked tail, and in a serial one.
  static void check(const std::vector<Case>& cases, const std::vector<Array>& inputs, int64_t count) {
    Function function{.name = "operations"};
    Kernel kernel{.name = "operations",
                  .grid = {integer(1)},
                  .block_vars = {make_var("b")},
                  .threads = 1,
                  .thread = make_var("t")};
    std::vector<Array> outputs;
    for (const Case& item : cases) {
      const Var i = make_var("i");
      std::vector<Expr> args(info(item.op).arity);
      for (size_t n = 0; n < args.size(); ++n) args[n] = load(place(inputs[n].buffer, {i}));
      if (item.second) args[1] = constant(*item.second);
      const Expr value = item.op == Op::Cast ? cast(item.result, args[0]) : make(item.op, args);
      const auto body = [&]() -> Block {
        const Expr out = place(outputs.emplace_back(item.result, count).buffer, {i});
        if (item.atomic) return {make_stmt(Store{out, args[0]}), make_stmt(Atomic{item.op, out, args[1]})};
        return {make_stmt(Store{out, value})};
      };
      kernel.body.push_back(make_stmt(Parallel{{i}, {integer(count)}, body()}));
      kernel.body.push_back(make_stmt(For{i, integer(0), integer(count), body()}));
    }
    std::vector<uint64_t> slots;
    for (const std::vector<Array>* arrays : {&inputs, &std::as_const(outputs)}) {
      for (const Array& array : *arrays) {
        function.parameters.emplace_back(array.buffer);
        slots.push_back(reinterpret_cast<uint64_t>(array.data.data()));
      }
    }
    function.kernels = {kernel};
    function.assumptions.disjoint = true;
    Context context{.options = {.verify = true}};
    const cpu::Compiled compiled = cpu::compile(function, context, GetParam());
    const cpu::Loaded loaded = cpu::load(compiled.object, compiled.symbols);
    ASSERT_EQ(loaded.kernels[0].workspace_bytes, 0);
    const int64_t grid[] = {1, 1, 1};
    ASSERT_EQ(loaded.kernels[0].entry(slots.data(), grid, 0, 1, nullptr), nullptr);
    for (size_t n = 0; n < outputs.size(); ++n) compare(cases[n / 2], inputs, outputs[n], count);
  }

  static void compare(const Case& item, const std::vector<Array>& inputs, const Array& output, int64_t count) {
    std::vector<Scalar> operands(info(item.op).arity);
    for (int64_t i = 0; i < count; ++i) {
      for (size_t n = 0; n < operands.size(); ++n) operands[n] = inputs[n].get(i);
      if (item.second) operands[1] = *item.second;
      const bool divides = item.op >= Op::FloorDiv && item.op <= Op::TruncMod;
      if (divides && operands[1].bits == 0) continue;
      // The sign of a NaN is not kept across conversions.
      if (item.op == Op::CopySign && std::isnan(operands[1].as_float())) continue;
      const Scalar expected = evaluate(item.op, item.result, operands);
      ASSERT_TRUE(same(output.get(i), expected) || close(item.op, output.get(i), expected))
          << info(item.op).name << " of " << name_of(operands[0].dtype) << std::hex << " 0x" << operands[0].bits
          << ", 0x" << operands.back().bits << " gave " << name_of(item.result) << " 0x" << output.get(i).bits
          << ", not 0x" << expected.bits;
    }
  }
};

TEST_P(CpuOperations, EveryOperationOnEveryType) {
  for (int type = 0; type < kTypes; ++type) {
    const auto dtype = static_cast<DType>(type);
    const std::vector<Scalar> edges = edge_values(dtype);
    const auto pairs = static_cast<int64_t>(edges.size() * edges.size());
    const int64_t count = pairs + 1001;
    std::mt19937_64 random(type);
    std::vector<Array> inputs;
    for (int n = 0; n < 3; ++n) {
      Array& input = inputs.emplace_back(dtype, count);
      for (int64_t i = 0; i < count; ++i) {
        input.set(i,
                  i < pairs ? edges[(n == 0 ? i / edges.size() : i * n) % edges.size()] : from_bits(dtype, random()));
      }
    }
    std::vector<Case> cases;
    for (int code = static_cast<int>(Op::Add); code <= static_cast<int>(Op::CopySign); ++code) {
      const auto op = static_cast<Op>(code);
      if (takes(op, dtype)) cases.push_back({op, info(op).gives_bool ? DType::Bool : dtype});
    }
    for (const Op op : {Op::Add, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor}) {
      if (takes(op, dtype)) cases.push_back({.op = op, .result = dtype, .atomic = true});
    }
    for (const int64_t divisor : {4, 7, -1, -3}) {
      if (!is_integer(dtype)) break;
      for (const Op op : {Op::FloorDiv, Op::FloorMod}) cases.push_back({op, dtype, Scalar::of_int(dtype, divisor)});
    }
    check(cases, inputs, count);
  }
}

TEST_P(CpuOperations, EveryConversionOfEverySmallValue) {
  for (int type = 0; type < kTypes; ++type) {
    const auto dtype = static_cast<DType>(type);
    std::vector<Scalar> values = edge_values(dtype);
    std::mt19937_64 random(type);
    for (uint64_t code = 0; code <= (bits(dtype) <= 8 ? 256 : 65536); ++code) {
      values.push_back(from_bits(dtype, bits(dtype) <= 16 ? code : random() >> (code % 2 == 0 ? 0 : code % 64)));
    }
    std::vector<Array> inputs = {Array(dtype, std::ssize(values))};
    for (int64_t i = 0; i < std::ssize(values); ++i) inputs[0].set(i, values[i]);
    std::vector<Case> cases(kTypes);
    for (int to = 0; to < kTypes; ++to) cases[to] = {Op::Cast, static_cast<DType>(to)};
    check(cases, inputs, std::ssize(values));
  }
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, CpuOperations, testing::Values("native", "x86-64", "x86-64-v3"));

TEST(LlvmToolchain, ReportsErrorsAndCarriesOn) {
  const llvm::Toolchain& toolchain = llvm::toolchain();
  const llvm::Machine machine = toolchain.host();
  const auto calling = [](const std::string& name) {
    return fmt::format("declare i32 @{0}()\ndefine i32 @f() {{\n  %r = call i32 @{0}()\n  ret i32 %r\n}}\n", name);
  };
  EXPECT_THROW((void)toolchain.compile("this is not IR", machine), InternalError);
  EXPECT_THROW((void)toolchain.compile(calling("g"), machine, ";\nnor is this"), CompileError);
  // Instruction selection gives up on a GPU's intrinsic with a fatal error, after which LLVM's memory cannot be freed.
  if (__lsan_disable != nullptr) __lsan_disable();
  EXPECT_THROW((void)toolchain.compile(calling("llvm.nvvm.read.ptx.sreg.tid.x"), machine), InternalError);
  if (__lsan_enable != nullptr) __lsan_enable();
  EXPECT_THROW((void)toolchain.load(toolchain.compile(calling("no_such_function"), machine), {"f"}), InternalError);

  const llvm::LoadedCode code =
      toolchain.load(toolchain.compile("define i32 @f() {\n  ret i32 7\n}\n", machine), {"f"});
  EXPECT_EQ(reinterpret_cast<int (*)()>(code.addresses[0])(), 7);
}

}  // namespace
}  // namespace tw
