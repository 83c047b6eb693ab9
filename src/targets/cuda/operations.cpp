#include "targets/cuda/operations.h"

#include "support/error.h"
#include "targets/cuda/conversions.h"

namespace tw::cuda {
namespace {

/// The hardware's approximation, or nothing.
std::optional<Code> approximated(Unit& unit, Op op, const std::vector<Code>& args) {
  const auto special = [&](std::string_view name, const Code& x) {
    return unit.pure_ptx(fmt::format("fast_{}", name), fmt::format("{}.approx.ftz.f32 %0, %1", name), DType::F32,
                         DType::F32, {x});
  };
  switch (op) {
    case Op::Div:
      return call("__fdividef", args);
    case Op::Exp2:
      return special("ex2", args[0]);
    case Op::Exp:
      return special("ex2", infix(args[0], "*", {"1.442695041f"}));
    case Op::Log2:
      return special("lg2", args[0]);
    case Op::Sqrt:
    case Op::Rsqrt:
      return special(info(op).name, args[0]);
    case Op::Exp10:
    case Op::Log:
    case Op::Log10:
    case Op::Sin:
    case Op::Cos:
    case Op::Tan:
      return call(fmt::format("__{}f", info(op).name), args);
    default:
      return std::nullopt;
  }
}

Code on_floats(Unit& unit, Op op, DType dtype, const std::vector<Code>& args) {
  if (unit.fast_math() && is_f32(dtype)) {
    if (std::optional<Code> fast = approximated(unit, op, args)) return *fast;
  }
  const OpInfo& about = info(op);
  if (!about.symbol.empty()) return plain(op, args);
  if (about.gives_bool) return call("bool", {call(about.name, args)});
  std::string function(about.math_function.empty() ? about.name : about.math_function);
  if (op == Op::Min || op == Op::Max || op == Op::Abs) function = "f" + function;
  return call(is_f32(dtype) ? function + "f" : function, args);
}

Code count_bits(Op op, DType dtype, const Code& value) {
  const int width = bits(dtype);
  if (op == Op::Popcount) return value_of(dtype, call(width == 64 ? "__popcll" : "__popc", {bits_of(dtype, value)}));
  const Code count = call(width == 64 ? "__clzll" : "__clz", {bits_of(dtype, value)});
  return value_of(dtype, width < 32 ? infix(count, "-", number(32 - width)) : count);
}

Code native(Unit& unit, Op op, std::string_view type, DType carrier, const std::vector<Code>& args) {
  const std::string_view name = info(op).name;
  return unit.pure_ptx(fmt::format("{}_{}", name, type), fmt::format("{}.rn.{} %0, %1, %2", name, type), carrier,
                       carrier, args);
}

}  // namespace

bool is_native(const Unit& unit, Op op, DType dtype) {
  // F32 has more than twice their precision, so rounding through it, as the IR defines them, gives the same result.
  return (op == Op::Add || op == Op::Sub || op == Op::Mul) &&
         (dtype == DType::F16 || (dtype == DType::BF16 && unit.has(90)));
}

Code native_pair(Unit& unit, Op op, DType dtype, const Code& a, const Code& b) {
  return native(unit, op, fmt::format("{}x2", tag(dtype)), DType::U32, {a, b});
}

Code operation(Unit& unit, const Facts& facts, const Expr& expr, const std::vector<Code>& args) {
  const Op op = expr->op;
  const DType dtype = expr->args[0]->dtype;
  if (is_narrow_float(dtype)) return native(unit, op, tag(dtype), dtype, args);
  if (is_float(dtype)) return on_floats(unit, op, dtype, args);
  if (op == Op::Popcount || op == Op::CountLeadingZeros) return count_bits(op, dtype, args[0]);
  if (op == Op::Dp4a) return unit.pure_ptx("dp4a", "dp4a.s32.s32 %0, %1, %2, %3", dtype, dtype, args);
  return integer_operation(unit, facts, expr, args);
}

}  // namespace tw::cuda
