#include "targets/ascend/emit/expressions.h"

#include "ir/scalar.h"
#include "support/error.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/hardware.h"
#include "targets/cxx/integers.h"
#include "transform/flatten.h"

namespace tw::ascend {
namespace {

using cxx::call;
using cxx::Code;
using cxx::Helper;
using cxx::Helpers;

Code bit_cast(std::string_view type, const Code& value) {
  return call("__builtin_bit_cast", {{std::string(type)}, value});
}

Code literal(Scalar value) {
  if (!is_float(value.dtype)) return cxx::integer_literal(value);
  // bfloat16_t takes no literal.
  const std::optional<Code> digits = cxx::decimal_literal(convert(DType::F32, value));
  if (digits && value.dtype != DType::BF16) return value.dtype == DType::F16 ? call("half", {*digits}) : *digits;
  return bit_cast(scalar_type(value.dtype), {fmt::format("u{}({:#x})", bits(value.dtype), value.bits)});
}

Code through(Helpers& helpers, std::string_view name, const Helper& helper, const std::vector<Code>& args) {
  return call(helpers.helper(name, [&] { return helper; }), args);
}

// The scalar unit converts only between floats and signed integers.

Code float_of_integer(Helpers& helpers, DType from, const Code& value) {
  if (is_signed_integer(from)) return call("float", {value});
  if (from != DType::U64) return call("float", {call("i64", {value})});
  return through(helpers, "u64_to_f32",
                 {"float", "u64 x", "return i64(x) >= 0 ? float(i64(x)) : 2 * float(i64(x >> 1 | (x & 1)));"}, {value});
}

/// Rounded to odd, so that narrowing it further rounds only once.
Code odd_float_of_integer(Helpers& helpers, const Code& value) {
  return through(helpers, "rounded_to_odd",
                 {"float", "T x",
                  "float scale = x < 0 ? -1.0f : 1.0f;\nu64 size = x < 0 ? 0 - u64(x) : u64(x);\n"
                  "for (; size >> 24 != 0; scale *= 2) size = size >> 1 | (size & 1);\n"
                  "return float(int(size)) * scale;",
                  "class T"},
                 {value});
}

Code integer_of_float(Helpers& helpers, DType to, const Code& value) {
  const std::string type(cxx::c_type(to));
  std::string body = "if (x != x) return 0;\n";
  for (const auto& [test, end] : {std::pair("<=", lowest(to)), std::pair(">=", highest(to))}) {
    body += fmt::format("if (x {} {}) return {};\n", test, literal(convert(DType::F32, end)).text, literal(end).text);
  }
  if (to == DType::U64) body += "if (x >= 0x1p63f) return u64(i64(x / 2)) << 1;\n";
  body += fmt::format("return {}(i64(x));", type);
  return through(helpers, fmt::format("f32_to_{}", cxx::tag(to)), {type, "float x", body}, {value});
}

Code count_bits(Helpers& helpers, Op op, DType dtype, const Code& value) {
  const Code raw = call(fmt::format("u{}", bits(dtype)), {value});
  const std::string body = fmt::format("int count = 0;\nfor (; x != 0; {}) ++count;\nreturn count;",
                                       op == Op::Popcount ? "x &= x - 1" : "x >>= 1");
  const Code count = through(helpers, op == Op::Popcount ? "popcount" : "bit_width", {"int", "u64 x", body}, {raw});
  return cxx::low_bits(dtype, op == Op::Popcount ? count : infix(cxx::number(bits(dtype)), "-", count));
}

/// The name of the helper for an operation on floats that C++ has no operator for.
std::string float_helper(Helpers& helpers, Op op) {
  const auto use = [&](Op other) { return float_helper(helpers, other); };
  const auto body = [&]() -> std::string {
    switch (op) {
      case Op::CopySign:
        return "return __builtin_bit_cast(float, (__builtin_bit_cast(u32, a) & 0x7fffffffu) |\n"
               "                                     (__builtin_bit_cast(u32, b) & 0x80000000u));";
      case Op::Abs:
        return "return __builtin_bit_cast(float, __builtin_bit_cast(u32, a) & 0x7fffffffu);";
      case Op::Min:
        return "return a != a || b < a || (b == a && __builtin_bit_cast(int, b) < 0) ? b : a;";
      case Op::Max:
        return "return a != a || b > a || (b == a && __builtin_bit_cast(int, b) >= 0) ? b : a;";
      case Op::IsNan:
        return "return a != a;";
      case Op::IsInf:
      case Op::IsFinite:
        return fmt::format("return (__builtin_bit_cast(u32, a) & 0x7fffffffu) {} 0x7f800000u;",
                           op == Op::IsInf ? "==" : "<");
      case Op::Trunc:
        return fmt::format("return {}(a) < 0x1p23f ? {}(float(int(a)), a) : a;", use(Op::Abs), use(Op::CopySign));
      case Op::Floor:
        return fmt::format("const float whole = {}(a);\nreturn whole > a ? whole - 1 : whole;", use(Op::Trunc));
      case Op::Ceil:
        return fmt::format("const float whole = {}(a);\nreturn whole < a ? whole + 1 : whole;", use(Op::Trunc));
      case Op::Round:
        return fmt::format("const float size = {}(a);\nreturn size < 0x1p23f ? {}(size + 0x1p23f - 0x1p23f, a) : a;",
                           use(Op::Abs), use(Op::CopySign));
      default:
        internal_error(fmt::format("no scalar code for {}", info(op).name));
    }
  };
  return helpers.helper(fmt::format("{}_f32", info(op).name), [&] {
    return Helper{info(op).gives_bool ? "bool" : "float", info(op).arity == 1 ? "float a" : "float a, float b", body()};
  });
}

}  // namespace

std::string_view scalar_type(DType dtype) { return cxx::is_half(dtype) ? type_name(dtype) : cxx::c_type(dtype); }

Code converted(Helpers& helpers, DType to, DType from, const Code& value) {
  if (to == from || (cxx::is_f32(to) && cxx::is_f32(from))) return value;
  if (cxx::is_half(from)) {
    return converted(helpers, to, DType::F32, call(from == DType::F16 ? "float" : "AscendC::ToFloat", {value}));
  }
  if (to == DType::Bool) return infix(value, "!=", {"0"});
  if (to == DType::F16) return call("half", {converted(helpers, DType::F32, from, value)});
  if (to == DType::BF16) {
    const bool rounds_twice = is_integer(from) && bits(from) >= 32;
    return call("AscendC::ToBfloat16",
                {rounds_twice ? odd_float_of_integer(helpers, value) : converted(helpers, DType::F32, from, value)});
  }
  if (is_float(to)) return float_of_integer(helpers, from, value);
  return is_float(from) ? integer_of_float(helpers, to, value) : cxx::low_bits(to, value);
}

Code Printer::print(const Expr& expr) {
  cxx::require_printable(expr, span);
  const std::vector<Expr>& args = expr->args;
  switch (expr->op) {
    case Op::Const:
      return literal({expr->dtype, expr->bits});
    case Op::Var:
      return {names.of(expr)};
    case Op::Place:
      refuse(span, "the target ascendc cannot take the address of an element of '{}'", expr->buffer->name);
    case Op::Load:
      if (is_true(mask_of(args[0]))) return read(args[0]);
      return conditional(print(mask_of(args[0])), read(args[0]), print(args[1]));
    case Op::Cast:
      return converted(helpers, expr->dtype, args[0]->dtype, print(args[0]));
    case Op::Reinterpret:
      if (!is_float(expr->dtype) && !is_float(args[0]->dtype)) return cxx::low_bits(expr->dtype, print(args[0]));
      return bit_cast(scalar_type(expr->dtype), print(args[0]));
    case Op::Select:
      return conditional(print(args[0]), print(args[1]), print(args[2]));
    default:
      return operation(expr);
  }
}

Code Printer::operation(const Expr& expr) {
  const Op op = expr->op;
  const DType dtype = expr->args[0]->dtype;
  if (needs_vector_unit(op)) {
    if (op == Op::Fmod) refuse(span, "Atlas A2 and A3 have no instruction for fmod");
    refuse(span, "only the vector unit computes {}; assign it to a variable in the vector cores' code", info(op).name);
  }
  std::vector<Code> args;
  args.reserve(expr->args.size());
  const DType wide = cxx::is_half(dtype) ? DType::F32 : dtype;
  for (const Expr& arg : expr->args) args.push_back(print(cxx::is_half(dtype) ? cast(wide, arg) : arg));
  if (is_float(dtype)) {
    const Code result = info(op).symbol.empty() ? call(float_helper(helpers, op), args) : plain(op, args);
    return info(op).gives_bool ? result : converted(helpers, dtype, wide, result);
  }
  if (op == Op::Popcount || op == Op::CountLeadingZeros) return count_bits(helpers, op, dtype, args[0]);
  return integer_operation(helpers, facts, expr, args);
}

Code Printer::argument(const Expr& expr) {
  if (expr->op != Op::Place) return bits(expr->dtype) == 64 ? call(type_name(expr->dtype), {print(expr)}) : print(expr);
  const std::string& tensor = tensor_of(expr->buffer);
  const Expr offset = flat_offset(expr->buffer, indices_of(expr), facts);
  return {is_int(offset, 0) ? tensor : fmt::format("{}[{}]", tensor, print(offset).text)};
}

Code Printer::read(const Expr& place) {
  const Buffer& buffer = place->buffer;
  if (is_variable(buffer)) return variable_at(place);
  check_scalar_access(buffer);
  const Helper fresh{"T", "const AscendC::GlobalTensor<T>& at",
                     "AscendC::DataCacheCleanAndInvalid<T, AscendC::CacheLine::SINGLE_CACHE_LINE>(at);\n"
                     "return at.GetValue(0);",
                     "class T"};
  Code stored = changing.contains(root(buffer)) ? through(helpers, "read_afresh", fresh, {argument(place)})
                                                : call(tensor_of(buffer) + ".GetValue", {offset_of(place)});
  if (buffer->dtype == DType::Bool) return infix(stored, "!=", {"0"});
  return bits(buffer->dtype) == 64 ? call(scalar_type(buffer->dtype), {stored}) : stored;
}

Code Printer::write(const Expr& place, const Expr& value) {
  const Buffer& buffer = place->buffer;
  if (is_variable(buffer)) return {fmt::format("{} = {}", variable_at(place).text, print(value).text)};
  ensure(buffer->scope != Scope::Global, "a scalar store to global memory has reached the emitter");
  check_scalar_access(buffer);
  const Code stored = argument(buffer->dtype == DType::Bool ? cast(DType::U8, value) : value);
  return call(tensor_of(buffer) + ".SetValue", {offset_of(place), stored});
}

Code Printer::offset_of(const Expr& place) { return print(flat_offset(place->buffer, indices_of(place), facts)); }

const std::string& Printer::tensor_of(const Buffer& buffer) const {
  const auto found = tensors.find({root(buffer), buffer->dtype});
  if (found != tensors.end()) return found->second;
  ensure(bank_of(buffer) != Bank::Any, "a pipe's operand is in no memory");
  refuse(span, "'{}' is in {}, which the {} core cannot reach", buffer->name, name_of(bank_of(buffer)),
         bank_of(buffer) == Bank::Unified ? "cube" : "vector");
}

Code Printer::variable_at(const Expr& place) {
  const Buffer& owner = root(place->buffer);
  if (owner->dtype != place->buffer->dtype) {
    refuse(span, "the target ascendc cannot view the local '{}' as another type; use T.reinterpret", owner->name);
  }
  if (footprint(owner) == bytes(owner->dtype)) return {names.of(owner)};
  return {fmt::format("{}[{}]", names.of(owner), offset_of(place).text)};
}

void Printer::check_scalar_access(const Buffer& buffer) const {
  if (buffer->scope == Scope::Global || bank_of(buffer) == Bank::Unified) return;
  refuse(span, "'{}' is in {}, whose elements cannot be accessed one by one; copy whole tiles", buffer->name,
         name_of(bank_of(buffer)));
}

}  // namespace tw::ascend
