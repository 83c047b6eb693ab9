#include "targets/cuda/expressions.h"

#include <algorithm>
#include <cstdlib>

#include "support/error.h"
#include "targets/cuda/conversions.h"
#include "targets/cuda/memory.h"
#include "targets/cuda/operations.h"

namespace tw::cuda {
namespace {

/// The constant as a number of warps, or 0.
int64_t whole_warps(const Expr& expr) {
  const int64_t threads = as_int(expr).value_or(0);
  return threads % gpu::kWarp == 0 ? threads / gpu::kWarp : 0;
}

/// `expr / 32` over the warp index, or null if the lane has a part in it.
Expr per_warp(const Writer& writer, const Expr& expr) {
  if (expr == writer.kernel.thread) return writer.warp;
  if (expr->op != Op::Add && expr->op != Op::Sub && expr->op != Op::FloorMod) return {};
  const int64_t warps = whole_warps(expr->args[1]);
  // Larger offsets could wrap.
  const Expr left = warps != 0 && std::abs(warps) <= 1024 ? per_warp(writer, expr->args[0]) : Expr();
  return left ? binary(expr->op, left, warps) : Expr();
}

Expr through_warp_index(Writer& writer, const Expr& quotient) {
  const int64_t warps = whole_warps(quotient->args[1]);
  const Expr dividend = warps > 0 ? per_warp(writer, quotient->args[0]) : Expr();
  return dividend && warp_index(writer) ? dividend / warps : Expr();
}

/// The toolkit's class for a narrow float, which imported source uses; empty for other types.
std::string_view toolkit_type(DType dtype) {
  switch (dtype) {
    case DType::F16:
      return "__half";
    case DType::BF16:
      return "__nv_bfloat16";
    case DType::F8E4M3:
      return "__nv_fp8_e4m3";
    case DType::F8E5M2:
      return "__nv_fp8_e5m2";
    default:
      return "";
  }
}

Code bit_cast(Unit& unit, std::string_view type, const Code& value) {
  const auto define = [] {
    return Helper{"To", "From from", "To to;\nmemcpy(&to, &from, sizeof(to));\nreturn to;", "class To, class From"};
  };
  return call(fmt::format("{}<{}>", unit.helper("bit_cast", define), type), {value});
}

/// Without imported source only CUDA's built-in functions exist, and narrow floats reach them as floats.
Code extern_argument(Writer& writer, const Expr& arg, bool has_toolkit) {
  if (arg->op == Op::Place) {
    const std::string_view type = has_toolkit ? toolkit_type(arg->buffer->dtype) : "";
    const Code address = pointer_to(writer, arg);
    return type.empty() ? address : prefix(fmt::format("({}*)", type), address);
  }
  if (!is_narrow_float(arg->dtype)) return print(writer, arg);
  if (!has_toolkit || toolkit_type(arg->dtype).empty()) return print(writer, cast(DType::F32, arg));
  return bit_cast(writer.unit, toolkit_type(arg->dtype), print(writer, arg));
}

Code print_extern(Writer& writer, const Expr& expr) {
  const Code result = extern_call(writer, expr);
  if (expr->dtype == DType::Bool || is_f32(expr->dtype) || expr->dtype == DType::F64) {
    return call(c_type(expr->dtype), {result});
  }
  if (!is_float(expr->dtype)) return value_of(expr->dtype, result);
  const std::string_view type = imports_source(writer.function) ? toolkit_type(expr->dtype) : "";
  if (type.empty()) return converted(writer.unit, expr->dtype, DType::F32, call("float", {result}));
  return bit_cast(writer.unit, c_type(expr->dtype), call(type, {result}));
}

Code print_load(Writer& writer, const Expr& expr) {
  const Expr& place = expr->args[0];
  Code element = read_element(writer, place);
  if (is_true(mask_of(place))) return element;
  return conditional(print(writer, mask_of(place)), element, print(writer, expr->args[1]));
}

Code print_cast(Writer& writer, const Expr& expr) {
  const Expr& source = expr->args[0];
  const Code value = print(writer, source);
  if (expr->dtype == DType::BF16 && (source->dtype == DType::I32 || source->dtype == DType::U32)) {
    // An integer that a float holds exactly needs no guard against rounding twice.
    constexpr int64_t kExact = 1 << 24;
    if (const Interval range = writer.facts.range(source); range.low >= -kExact && range.high <= kExact)
      return converted(writer.unit, expr->dtype, DType::F32, call("float", {value}));
  }
  return converted(writer.unit, expr->dtype, source->dtype, value);
}

/// `x & constant | constant`.
bool is_masked_insert(const Expr& expr) {
  return expr->op == Op::BitOr && expr->dtype == DType::U32 && expr->args[1]->op == Op::Const &&
         expr->args[0]->op == Op::BitAnd && expr->args[0]->args[1]->op == Op::Const;
}

Code print_operation(Writer& writer, const Expr& expr) {
  const DType dtype = expr->args[0]->dtype;
  if (is_narrow_float(dtype) && !is_native(writer.unit, expr->op, dtype)) {
    std::vector<Expr> widened;
    widened.reserve(expr->args.size());
    for (const Expr& arg : expr->args) widened.push_back(cast(DType::F32, arg));
    return print(writer, cast(expr->dtype, make(expr->op, std::move(widened))));
  }
  if (expr->op == Op::FloorDiv) {
    if (const Expr uniform = through_warp_index(writer, expr)) return print(writer, uniform);
  }
  if (is_masked_insert(expr)) {
    // Left to itself, ptxas spends an instruction on each constant.
    const std::vector<Expr>& masked = expr->args[0]->args;
    return writer.unit.pure_ptx("and_or", "lop3.b32 %0, %1, %2, %3, 0xea", dtype, dtype,
                                {print(writer, masked[0]), print(writer, masked[1]), print(writer, expr->args[1])});
  }
  std::vector<Code> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(print(writer, arg));
  return operation(writer.unit, writer.facts, expr, args);
}

}  // namespace

Code print(Writer& writer, const Expr& expr) {
  cxx::require_printable(expr, writer.span);
  const std::vector<Expr>& args = expr->args;
  switch (expr->op) {
    case Op::Const:
      return literal({expr->dtype, expr->bits});
    case Op::Var:
      return {writer.names.of(expr)};
    case Op::Place:
      return call("u64", {pointer_to(writer, expr)});
    case Op::Load:
      return print_load(writer, expr);
    case Op::Extern:
      return print_extern(writer, expr);
    case Op::Cast:
      return print_cast(writer, expr);
    case Op::Reinterpret:
      return value_of(expr->dtype, bits_of(args[0]->dtype, print(writer, args[0])));
    case Op::Select:
      return conditional(print(writer, args[0]), print(writer, args[1]), print(writer, args[2]));
    default:
      return print_operation(writer, expr);
  }
}

Code extern_call(Writer& writer, const Expr& expr) {
  if (!is_function_name(expr->name)) {
    refuse(writer.span, "T.call_extern needs the name of a function, not {}", string_literal(expr->name));
  }
  std::vector<Code> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(extern_argument(writer, arg, imports_source(writer.function)));
  return call(expr->name, args);
}

bool imports_source(const Function& function) {
  return std::any_of(function.kernels.begin(), function.kernels.end(),
                     [](const Kernel& kernel) { return !kernel.imported_source.empty(); });
}

Expr warp_index(Writer& writer) {
  if (writer.kernel.threads % gpu::kWarp != 0) return {};
  writer.uses_warp = true;
  return writer.warp;
}

}  // namespace tw::cuda
