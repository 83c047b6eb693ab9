#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "ir/intern.h"
#include "ir/printer.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "support/error.h"

namespace tw {
namespace {

Expr node_of(Op op, DType dtype, int lanes, std::vector<Expr> args) {
  ExprNode node;
  node.op = op;
  node.dtype = dtype;
  node.lanes = lanes;
  node.args = std::move(args);
  return intern(std::move(node));
}

Scalar scalar_of(const Expr& constant) { return {constant->dtype, constant->bits}; }

bool accepts(Operands operands, DType dtype) {
  switch (operands) {
    case Operands::Any:
      return true;
    case Operands::Numbers:
      return dtype != DType::Bool;
    case Operands::Integers:
      return is_integer(dtype);
    case Operands::Floats:
      return is_float(dtype);
    case Operands::Bools:
      return dtype == DType::Bool;
    case Operands::IntegersOrBools:
      return !is_float(dtype);
  }
  return false;
}

[[noreturn]] void bad_operands(Op op, const std::vector<Expr>& args) {
  std::string text = fmt::format("bad operands of '{}':", info(op).name);
  for (const Expr& arg : args) {
    text += arg ? fmt::format(" [{}: {} x {}]", to_string(arg), name_of(arg->dtype), arg->lanes) : " [null]";
  }
  internal_error(text);
}

/// Returns the operation's lanes. Each operand has that many, or is a scalar.
int check_operands(Op op, const std::vector<Expr>& args) {
  if (op < Op::Select || static_cast<int>(args.size()) != info(op).arity) bad_operands(op, args);
  int lanes = 1;
  for (const Expr& arg : args) {
    if (!arg) bad_operands(op, args);
    lanes = std::max(lanes, arg->lanes);
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const DType expected = op == Op::Select && i == 0 ? DType::Bool : args.back()->dtype;
    if (args[i]->dtype != expected || (args[i]->lanes != 1 && args[i]->lanes != lanes)) bad_operands(op, args);
  }
  if (!accepts(info(op).operands, args.back()->dtype)) bad_operands(op, args);
  return lanes;
}

/// Only an extern call has effects that keep it from being dropped.
bool is_pure(const Expr& expr) {
  return !expr->reads_memory || !any_of(expr, [](const Expr& part) { return part->op == Op::Extern; });
}

/// The value of a constant, or of one in every lane.
std::optional<int64_t> uniform_int(const Expr& expr) {
  return as_int(expr->op == Op::Broadcast ? expr->args[0] : expr);
}

Expr filled(const Expr& like, int64_t value) { return broadcast(integer(value, like->dtype), like->lanes); }

Expr fold_commutative(Op op, const Expr& value, const Expr& known) {
  const std::optional<int64_t> number = uniform_int(known);
  if (!number) return {};
  switch (op) {
    case Op::Add:
    case Op::BitOr:
    case Op::BitXor:
      return *number == 0 ? value : Expr();
    case Op::BitAnd:
      return *number == 0 && is_pure(value) ? known : Expr();
    case Op::Or:
      if (*number == 0) return value;
      return is_pure(value) ? known : Expr();
    case Op::And:
    case Op::Mul:
      if (*number == 1) return value;
      return *number == 0 && is_pure(value) ? known : Expr();
    default:
      return {};
  }
}

Expr fold_equal_operands(Op op, const Expr& a) {
  switch (op) {
    case Op::Sub:
    case Op::BitXor:
      return filled(a, 0);
    case Op::Min:
    case Op::Max:
    case Op::And:
    case Op::Or:
    case Op::BitAnd:
    case Op::BitOr:
      return a;
    case Op::Eq:
    case Op::Le:
      return broadcast(boolean(true), a->lanes);
    case Op::Ne:
    case Op::Lt:
      return broadcast(boolean(false), a->lanes);
    default:
      return {};
  }
}

/// For integers and Bool. Null if no identity applies.
Expr fold_binary(Op op, const Expr& a, const Expr& b) {
  if ((op == Op::And && is_false(a)) || (op == Op::Or && is_true(a))) return a;
  if (Expr folded = fold_commutative(op, a, b)) return folded;
  if (Expr folded = fold_commutative(op, b, a)) return folded;
  if (a == b && is_pure(a)) return fold_equal_operands(op, a);
  const std::optional<int64_t> right = uniform_int(b);
  if (right == 0 && (op == Op::Sub || op == Op::Shl || op == Op::Shr)) return a;
  if (right == 1 && (op == Op::FloorDiv || op == Op::TruncDiv)) return a;
  if (right == 1 && (op == Op::FloorMod || op == Op::TruncMod) && is_pure(a)) return filled(a, 0);
  return {};
}

Expr fold_select(const Expr& condition, const Expr& a, const Expr& b) {
  if (const std::optional<int64_t> known = uniform_int(condition)) return *known != 0 ? a : b;
  return a == b && is_pure(condition) ? a : Expr();
}

Expr fold(Op op, DType result, const std::vector<Expr>& args) {
  if (op == Op::Select) return fold_select(args[0], args[1], args[2]);
  if (std::all_of(args.begin(), args.end(), [](const Expr& arg) { return arg->op == Op::Const; })) {
    std::array<Scalar, 3> values;
    std::transform(args.begin(), args.end(), values.begin(), scalar_of);
    return constant(evaluate(op, result, std::span(values.data(), args.size())));
  }
  if (op == Op::Not && args[0]->op == Op::Not) return args[0]->args[0];
  if (args.size() == 2 && !is_float(args[0]->dtype)) return fold_binary(op, args[0], args[1]);
  return {};
}

Expr change_type(Op op, DType dtype, const Expr& value) {
  if (value->dtype == dtype) return value;
  if (value->op == Op::Broadcast) return broadcast(change_type(op, dtype, value->args[0]), value->lanes);
  if (value->op != Op::Const) return node_of(op, dtype, value->lanes, {value});
  const Scalar operand = scalar_of(value);
  return constant(evaluate(op, dtype, std::span(&operand, 1)));
}

/// A number too large for I32 is I64 rather than wrapped.
Expr expr_of(const Operand& operand, const Operand& other) {
  if (operand.expr) return operand.expr;
  const DType dtype = other.expr ? other.expr->dtype : DType::I32;
  return integer(operand.number, dtype == DType::I32 && !std::in_range<int32_t>(operand.number) ? DType::I64 : dtype);
}

void collect_conjuncts(const Expr& condition, std::vector<Expr>& terms) {
  if (condition->op == Op::And) {
    for (const Expr& side : condition->args) collect_conjuncts(side, terms);
  } else if (!is_true(condition)) {
    terms.push_back(condition);
  }
}

}  // namespace

Var make_var(std::string name, DType dtype, int lanes) {
  static std::atomic<uint64_t> made = 0;
  ExprNode node;
  node.op = Op::Var;
  node.dtype = dtype;
  node.lanes = lanes;
  node.bits = ++made;
  node.name = std::move(name);
  return intern(std::move(node));
}

Expr constant(Scalar value) {
  ExprNode node;
  node.dtype = value.dtype;
  node.bits = value.bits;
  return intern(std::move(node));
}

Expr integer(int64_t value, DType dtype) { return constant(Scalar::of_int(dtype, value)); }

Expr real(double value, DType dtype) { return constant(Scalar::of_float(dtype, value)); }

Expr boolean(bool value) {
  static const std::array<Expr, 2> kValues = {integer(0, DType::Bool), integer(1, DType::Bool)};
  return kValues[value ? 1 : 0];
}

std::optional<int64_t> as_int(const Expr& expr) {
  if (!expr || expr->op != Op::Const || is_float(expr->dtype)) return std::nullopt;
  return scalar_of(expr).as_int();
}

bool is_int(const Expr& expr, int64_t value) { return as_int(expr) == value; }

Expr make(Op op, std::vector<Expr> args) {
  const int lanes = check_operands(op, args);
  const DType result = info(op).gives_bool ? DType::Bool : args.back()->dtype;
  if (op == Op::Dp4a && result != DType::I32) bad_operands(op, args);
  if (lanes > 1) {
    const auto is_uniform = [](const Expr& arg) { return arg->lanes == 1 || arg->op == Op::Broadcast; };
    if (std::all_of(args.begin(), args.end(), is_uniform)) {
      for (Expr& arg : args) arg = arg->lanes == 1 ? arg : Expr(arg->args[0]);
      return broadcast(make(op, std::move(args)), lanes);
    }
    for (size_t i = op == Op::Select ? 1 : 0; i < args.size(); ++i) args[i] = broadcast(args[i], lanes);
  }
  if (Expr folded = fold(op, result, args)) return folded;
  return node_of(op, result, lanes, std::move(args));
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  if (args == expr->args) return expr;
  switch (expr->op) {
    case Op::Place: {
      const Expr mask = args.back();
      args.pop_back();
      return place(expr->buffer, std::move(args), mask);
    }
    case Op::Load:
      return load(args[0], args[1]);
    case Op::Ramp:
      return ramp(args[0], args[1], expr->lanes);
    case Op::Broadcast:
      return broadcast(args[0], expr->lanes);
    case Op::Extern:
      return call_extern(expr->dtype, expr->name, std::move(args));
    case Op::Cast:
      return cast(expr->dtype, args[0]);
    case Op::Reinterpret:
      return reinterpret(expr->dtype, args[0]);
    default:
      return make(expr->op, std::move(args));
  }
}

Expr cast(DType dtype, const Expr& value) { return change_type(Op::Cast, dtype, value); }

Expr reinterpret(DType dtype, const Expr& value) {
  if (bits(dtype) != bits(value->dtype)) bad_operands(Op::Reinterpret, {value});
  return change_type(Op::Reinterpret, dtype, value);
}

Expr ramp(const Expr& base, const Expr& stride, int lanes) {
  if (base->lanes != 1 || stride->lanes != 1 || !is_integer(base->dtype) || !is_integer(stride->dtype) || lanes < 1) {
    bad_operands(Op::Ramp, {base, stride});
  }
  if (lanes == 1 || is_int(stride, 0)) return broadcast(base, lanes);
  const DType dtype = bits(stride->dtype) > bits(base->dtype) ? stride->dtype : base->dtype;
  return node_of(Op::Ramp, dtype, lanes, {cast(dtype, base), cast(dtype, stride)});
}

Expr broadcast(const Expr& value, int lanes) {
  if (value->lanes == lanes) return value;
  if (value->lanes != 1 || lanes < 1) bad_operands(Op::Broadcast, {value});
  return node_of(Op::Broadcast, value->dtype, lanes, {value});
}

Expr call_extern(DType dtype, std::string name, std::vector<Expr> args) {
  ExprNode node;
  node.op = Op::Extern;
  node.dtype = dtype;
  node.name = std::move(name);
  node.args = std::move(args);
  // A call that gives Bool folds a mask; any other works lane by lane.
  if (dtype != DType::Bool && !node.args.empty() && node.args[0]->op != Op::Place) node.lanes = node.args[0]->lanes;
  return intern(std::move(node));
}

Expr binary(Op op, const Operand& a, const Operand& b) {
  std::vector<Expr> args = {expr_of(a, b), expr_of(b, a)};
  const DType left = args[0]->dtype;
  const DType right = args[1]->dtype;
  if (left != right && is_integer(left) && is_integer(right)) {
    // Of two equally wide types the unsigned one wins, as in C.
    const bool keep_left = bits(left) != bits(right) ? bits(left) > bits(right) : !is_signed_integer(left);
    for (Expr& arg : args) arg = cast(keep_left ? left : right, arg);
  }
  return make(op, std::move(args));
}

std::vector<Expr> conjuncts(const Expr& condition) {
  std::vector<Expr> terms;
  collect_conjuncts(condition, terms);
  return terms;
}

std::vector<Expr> digits_of(Expr number, const std::vector<Expr>& extents) {
  std::vector<Expr> digits(extents.size());
  for (size_t d = extents.size(); d-- > 1;) {
    digits[d] = number % extents[d];
    number = number / extents[d];
  }
  if (!digits.empty()) digits[0] = std::move(number);
  return digits;
}

}  // namespace tw
