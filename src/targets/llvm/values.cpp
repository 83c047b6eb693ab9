#include "targets/llvm/values.h"

#include "ir/printer.h"
#include "support/error.h"
#include "targets/llvm/dot.h"
#include "targets/llvm/intrinsics.h"

namespace tw::llvm {

Value Values::evaluate(const Expr& expr) {
  return under(constant_bits({"i1"}, 1), [&] { return value_of(expr); });
}

Value Values::under(const Value& condition, const std::function<Value()>& write) {
  const size_t known_before = learned_.size();
  const std::optional<Value> outer = guard_;
  if (condition.type.lanes > 1) guard_ = outer ? out_.binary("and", *outer, condition) : condition;
  Value value = write();
  guard_ = outer;
  for (; learned_.size() > known_before; learned_.pop_back()) known_.erase(learned_.back());
  return value;
}

Value Values::value_of(const Expr& expr) {
  if (const auto found = known_.find(expr); found != known_.end()) return found->second;
  const Value value = compute(expr);
  learned_.push_back(expr);
  return known_[expr] = value;
}

Value Values::variable(const Var& var, const Type& type) {
  const auto found = variables_.find(var);
  if (found == variables_.end()) internal_error("unbound variable " + to_string(var));
  return found->second.in_memory ? out_.load(type, found->second.value, 1) : found->second.value;
}

Value Values::compute(const Expr& expr) {
  const Type type = register_type(expr->dtype, expr->lanes);
  const std::vector<Expr>& args = expr->args;
  const auto truth = [&](bool value) { return broadcast(boolean(value), expr->lanes); };
  switch (expr->op) {
    case Op::Const:
      return constant_bits(type, expr->bits);
    case Op::Var:
      return variable(expr, type);
    case Op::Place:
      return out_.convert("ptrtoint", address(expr, false), "i64");
    case Op::Load:
      return load(expr);
    case Op::Broadcast:
      return out_.splat(value_of(args[0]), expr->lanes);
    case Op::Ramp: {
      std::string steps;
      for (int i = 0; i < expr->lanes; ++i) steps += fmt::format("{}{} {}", i > 0 ? ", " : "", type.element, i);
      const Value base = out_.splat(value_of(args[0]), expr->lanes);
      const Value stride = out_.splat(value_of(args[1]), expr->lanes);
      const Value offsets = operations_.apply(Op::Mul, expr->dtype, {stride, {type, "<" + steps + ">"}});
      return operations_.apply(Op::Add, expr->dtype, {base, offsets});
    }
    case Op::Extern:
      return call_extern(expr);
    case Op::Select:
      if (args[1]->reads_memory || args[2]->reads_memory) return lazy_select(value_of(args[0]), args[1], args[2]);
      break;
    case Op::And:
      if (args[1]->reads_memory) return lazy_select(value_of(args[0]), args[1], truth(false));
      break;
    case Op::Or:
      if (args[1]->reads_memory) return lazy_select(value_of(args[0]), truth(true), args[1]);
      break;
    default:
      break;
  }
  std::vector<Value> values;
  values.reserve(args.size());
  for (const Expr& arg : args) values.push_back(value_of(arg));
  return operations_.apply(expr, values);
}

Value Values::lazy_select(const Value& condition, const Expr& a, const Expr& b) {
  const auto side = [&](const Value& taken, const Expr& expr) { return under(taken, [&] { return value_of(expr); }); };
  if (condition.type.lanes == 1) {
    return out_.choose(condition, [&] { return side(condition, a); }, [&] { return side(condition, b); });
  }
  const Value first = side(condition, a);
  return out_.select(condition, first, side(operations_.apply(Op::Not, DType::Bool, {condition}), b));
}

Value Values::call_extern(const Expr& call) {
  if (is_dot(call))
    return emit_dot(out_, call, {value_of(call->args[0]), value_of(call->args[1]), value_of(call->args[2])});
  if (call->name == kAnyLane) return out_.any(value_of(call->args[0]));
  if (call->name == kStream) {
    const Value vector = value_of(call->args[1]);
    out_.line("store {}, {}, align {}, !nontemporal !{{i32 1}}", vector, address(call->args[0], false),
              kStreamAlignment);
    return int32(0);
  }
  if (call->name == kPrefetch) {
    // For reading, of middling locality, into the data cache.
    out_.call({"void"}, "llvm.prefetch.p0", {address(call->args[0], false), int32(0), int32(2), int32(1)});
    return int32(0);
  }
  const std::optional<DType> dtype = math_function_type(call->name, call->args.size());
  std::vector<Value> args;
  args.reserve(call->args.size());
  if (!dtype) {
    // The kernel imports it.
    for (const Expr& arg : call->args) args.push_back(arg->op == Op::Place ? address(arg, false) : value_of(arg));
    return out_.call(register_type(call->dtype), call->name, args);
  }
  for (const Expr& arg : call->args) args.push_back(operations_.cast(*dtype, arg->dtype, value_of(arg)));
  return operations_.cast(call->dtype, *dtype, operations_.call_library(call->name, args));
}

}  // namespace tw::llvm
