#include "targets/host/formulas.h"

#include <algorithm>
#include <array>

#include "ir/printer.h"
#include "support/error.h"

namespace tw::host {
namespace {

using runtime::Formula;
using Kind = Formula::Kind;

constexpr auto kDirect = std::to_array<std::pair<Op, Kind>>({
    {Op::Cast, Kind::Cast},
    {Op::Select, Kind::Select},
    {Op::Add, Kind::Add},
    {Op::Sub, Kind::Sub},
    {Op::Mul, Kind::Mul},
    {Op::FloorDiv, Kind::FloorDiv},
    {Op::FloorMod, Kind::FloorMod},
    {Op::TruncDiv, Kind::TruncDiv},
    {Op::TruncMod, Kind::TruncMod},
    {Op::Min, Kind::Min},
    {Op::Max, Kind::Max},
    {Op::Eq, Kind::Equal},
    {Op::Lt, Kind::Less},
    {Op::BitAnd, Kind::BitAnd},
    {Op::BitOr, Kind::BitOr},
    {Op::BitXor, Kind::BitXor},
    {Op::Shl, Kind::ShiftLeft},
    {Op::Shr, Kind::ShiftRight},
});

Formula number(int64_t value) { return {.kind = Kind::Constant, .value = value}; }

Formula node(Kind kind, DType dtype, std::vector<Formula> operands) {
  return {.kind = kind, .dtype = dtype, .operands = std::move(operands)};
}

Formula is_zero(const Formula& operand) { return node(Kind::Equal, DType::Bool, {operand, number(0)}); }

/// The operation in terms of the few that formulas have.
std::optional<Formula> spell(Op op, DType dtype, std::vector<Formula> args) {
  switch (op) {
    case Op::Ne:
      return is_zero(node(Kind::Equal, dtype, std::move(args)));
    case Op::Le:
      return is_zero(node(Kind::Less, dtype, {args[1], args[0]}));
    case Op::Not:
      return is_zero(args[0]);
    case Op::And:
      return node(Kind::Select, dtype, {args[0], args[1], number(0)});
    case Op::Or:
      return node(Kind::Select, dtype, {args[0], number(1), args[1]});
    case Op::Neg:
      return node(Kind::Sub, dtype, {number(0), args[0]});
    case Op::BitNot:
      return node(Kind::Sub, dtype, {number(-1), args[0]});
    default:
      break;
  }
  if (op == Op::Cast && dtype == DType::Bool) return is_zero(is_zero(args[0]));
  const auto* direct = std::ranges::find(kDirect, op, &std::pair<Op, Kind>::first);
  if (direct == kDirect.end()) return std::nullopt;
  return node(direct->second, dtype, std::move(args));
}

}  // namespace

FormulaWriter::FormulaWriter(const Function& function) {
  int64_t slot = 0;
  for (const Parameter& parameter : function.parameters) {
    if (const Var* scalar = std::get_if<Var>(&parameter)) slots_[*scalar] = slot;
    ++slot;
  }
  for (const Var& symbol : function.symbols) slots_[symbol] = slot++;
}

std::vector<Formula> FormulaWriter::write(const std::vector<Expr>& sizes, const Span& span) const {
  std::vector<Formula> formulas;
  for (const Expr& size : sizes) {
    if (size->size > kMaxNodes) {
      refuse(span, "a size here has {} terms, but a shape or a grid may have at most {}", size->size, kMaxNodes);
    }
    formulas.push_back(translate(size, span));
    const auto value = as_int(size);
    formulas.back().text = value ? std::to_string(*value) : to_string(size);
  }
  return formulas;
}

Formula FormulaWriter::translate(const Expr& expr, const Span& span) const {
  if (const auto value = as_int(expr)) return number(*value);
  if (!is_float(expr->dtype)) {
    if (const auto slot = slots_.find(expr); slot != slots_.end()) {
      return {.kind = Kind::Slot, .dtype = expr->dtype, .value = slot->second};
    }
    if (expr->op >= Op::Cast) {
      std::vector<Formula> args;
      args.reserve(expr->args.size());
      for (const Expr& arg : expr->args) args.push_back(translate(arg, span));
      if (auto formula = spell(expr->op, expr->dtype, std::move(args))) return *std::move(formula);
    }
  }
  refuse(span,
         "{} cannot be worked out before the launch: a shape or a grid may use only integer arithmetic over dynamic "
         "sizes and scalar parameters",
         to_string(expr));
}

}  // namespace tw::host
