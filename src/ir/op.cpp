#include "ir/op.h"

#include <array>

namespace tw {
namespace {

struct Row {
  Op op;
  OpInfo info;
};

constexpr Row structural(Op op, std::string_view name, int arity) {
  return {op, {name, arity, Operands::Any, false, "", ""}};
}
constexpr Row arithmetic(Op op, std::string_view name, int arity, Operands operands, std::string_view symbol = "") {
  return {op, {name, arity, operands, false, symbol, ""}};
}
constexpr Row predicate(Op op, std::string_view name, int arity, Operands operands, std::string_view symbol = "") {
  return {op, {name, arity, operands, true, symbol, ""}};
}
constexpr Row math(Op op, std::string_view name, int arity, std::string_view function) {
  return {op, {name, arity, Operands::Floats, false, "", function}};
}
constexpr Row math(Op op, std::string_view name, int arity = 1) { return math(op, name, arity, name); }

constexpr std::array kTable = {
    structural(Op::Const, "const", 0),
    structural(Op::Var, "var", 0),
    structural(Op::Place, "place", -1),
    structural(Op::Load, "load", 2),
    structural(Op::Ramp, "ramp", 2),
    structural(Op::Broadcast, "broadcast", 1),
    structural(Op::Extern, "extern", -1),
    structural(Op::Cast, "cast", 1),
    structural(Op::Reinterpret, "reinterpret", 1),
    structural(Op::Select, "select", 3),
    arithmetic(Op::Add, "add", 2, Operands::Numbers, "+"),
    arithmetic(Op::Sub, "sub", 2, Operands::Numbers, "-"),
    arithmetic(Op::Mul, "mul", 2, Operands::Numbers, "*"),
    arithmetic(Op::Div, "div", 2, Operands::Floats, "/"),
    arithmetic(Op::FloorDiv, "floordiv", 2, Operands::Integers),
    arithmetic(Op::FloorMod, "floormod", 2, Operands::Integers),
    arithmetic(Op::TruncDiv, "truncdiv", 2, Operands::Integers, "/"),
    arithmetic(Op::TruncMod, "truncmod", 2, Operands::Integers, "%"),
    arithmetic(Op::Min, "min", 2, Operands::Numbers),
    arithmetic(Op::Max, "max", 2, Operands::Numbers),
    arithmetic(Op::Neg, "neg", 1, Operands::Numbers, "-"),
    arithmetic(Op::Abs, "abs", 1, Operands::Numbers),
    math(Op::Fma, "fma", 3),
    predicate(Op::Eq, "eq", 2, Operands::Any, "=="),
    predicate(Op::Ne, "ne", 2, Operands::Any, "!="),
    predicate(Op::Lt, "lt", 2, Operands::Any, "<"),
    predicate(Op::Le, "le", 2, Operands::Any, "<="),
    predicate(Op::IsNan, "isnan", 1, Operands::Floats),
    predicate(Op::IsInf, "isinf", 1, Operands::Floats),
    predicate(Op::IsFinite, "isfinite", 1, Operands::Floats),
    predicate(Op::And, "and", 2, Operands::Bools, "&&"),
    predicate(Op::Or, "or", 2, Operands::Bools, "||"),
    predicate(Op::Not, "not", 1, Operands::Bools, "!"),
    predicate(Op::Freeze, "freeze", 1, Operands::Bools),
    arithmetic(Op::BitAnd, "bitwise_and", 2, Operands::IntegersOrBools, "&"),
    arithmetic(Op::BitOr, "bitwise_or", 2, Operands::IntegersOrBools, "|"),
    arithmetic(Op::BitXor, "bitwise_xor", 2, Operands::IntegersOrBools, "^"),
    arithmetic(Op::BitNot, "bitwise_not", 1, Operands::IntegersOrBools, "~"),
    arithmetic(Op::Shl, "shift_left", 2, Operands::Integers, "<<"),
    arithmetic(Op::Shr, "shift_right", 2, Operands::Integers, ">>"),
    arithmetic(Op::Popcount, "popcount", 1, Operands::Integers),
    arithmetic(Op::CountLeadingZeros, "clz", 1, Operands::Integers),
    arithmetic(Op::Dp4a, "dp4a", 3, Operands::Integers),
    math(Op::Exp, "exp"),
    math(Op::Exp2, "exp2"),
    math(Op::Exp10, "exp10"),
    math(Op::Expm1, "expm1"),
    math(Op::Log, "log"),
    math(Op::Log2, "log2"),
    math(Op::Log10, "log10"),
    math(Op::Log1p, "log1p"),
    math(Op::Sqrt, "sqrt"),
    math(Op::Rsqrt, "rsqrt", 1, ""),
    math(Op::Pow, "pow", 2),
    math(Op::Erf, "erf"),
    math(Op::Sin, "sin"),
    math(Op::Cos, "cos"),
    math(Op::Tan, "tan"),
    math(Op::Asin, "asin"),
    math(Op::Acos, "acos"),
    math(Op::Atan, "atan"),
    math(Op::Atan2, "atan2", 2),
    math(Op::Sinh, "sinh"),
    math(Op::Cosh, "cosh"),
    math(Op::Tanh, "tanh"),
    math(Op::Floor, "floor"),
    math(Op::Ceil, "ceil"),
    math(Op::Trunc, "trunc"),
    math(Op::Round, "round", 1, "nearbyint"),
    math(Op::Fmod, "fmod", 2),
    math(Op::CopySign, "copysign", 2),
};

constexpr bool follows_the_enumeration() {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (static_cast<size_t>(kTable[i].op) != i) return false;
  }
  return kTable.back().op == Op::CopySign;
}
static_assert(follows_the_enumeration());

}  // namespace

const OpInfo& info(Op op) { return kTable[static_cast<size_t>(op)].info; }

}  // namespace tw
