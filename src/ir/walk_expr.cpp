#include <algorithm>
#include <unordered_set>

#include "ir/walk.h"

namespace tw {
namespace {

/// Shared subtrees above this size are walked once. For smaller ones, walking again is cheaper than remembering.
constexpr uint32_t kRememberedSize = 48;

template <class Predicate>
bool search(const Expr& expr, const Predicate& predicate, std::unordered_set<const ExprNode*>& seen) {
  if (expr->size > kRememberedSize && !seen.insert(expr.get()).second) return false;
  for (const Expr& arg : expr->args) {
    if (search(arg, predicate, seen)) return true;
  }
  return predicate(expr);
}

template <class Predicate>
bool search(const Expr& expr, const Predicate& predicate) {
  std::unordered_set<const ExprNode*> seen;
  return search(expr, predicate, seen);
}

/// `finish` takes a node, and what its new operands make of it.
template <class Finish>
Expr rebuild(const Expr& expr, std::unordered_map<const ExprNode*, Expr>& done, const Finish& finish) {
  const bool remembered = expr->size > kRememberedSize;
  if (remembered) {
    if (const auto found = done.find(expr.get()); found != done.end()) return found->second;
  }
  std::vector<Expr> args;  // Stays empty until an operand changes.
  for (size_t i = 0; i < expr->args.size(); ++i) {
    Expr arg = rebuild(expr->args[i], done, finish);
    if (arg == expr->args[i]) continue;
    if (args.empty()) args = expr->args;
    args[i] = std::move(arg);
  }
  Expr result = args.empty() ? finish(expr, expr) : finish(expr, with_args(expr, std::move(args)));
  if (remembered) done.emplace(expr.get(), result);
  return result;
}

}  // namespace

void visit(const Expr& expr, const ExprVisitor& visitor) {
  search(expr, [&](const Expr& part) {
    visitor(part);
    return false;
  });
}

bool any_of(const Expr& expr, const std::function<bool(const Expr&)>& predicate) { return search(expr, predicate); }

bool uses(const Expr& expr, const Var& var) {
  return search(expr, [&](const Expr& part) { return part == var; });
}

bool uses_any(const Expr& expr, const std::vector<Var>& vars) {
  return std::ranges::any_of(vars, [&](const Var& var) { return uses(expr, var); });
}

bool uses_other_than(const Expr& expr, const std::vector<Var>& vars) {
  return search(expr,
                [&](const Expr& part) { return part->op == Op::Var && std::ranges::find(vars, part) == vars.end(); });
}

std::vector<Var> variables_in(const std::vector<Expr>& exprs) {
  std::vector<Var> vars;
  std::unordered_set<Var, ExprHash> seen;
  for (const Expr& expr : exprs) {
    visit(expr, [&](const Expr& part) {
      if (part->op == Op::Var && seen.insert(part).second) vars.push_back(part);
    });
  }
  return vars;
}

Expr rewrite(const Expr& expr, const ExprRewriter& rewriter) {
  std::unordered_map<const ExprNode*, Expr> done;
  return rebuild(expr, done, [&](const Expr& /*original*/, const Expr& rebuilt) { return rewriter(rebuilt); });
}

Expr substitute(const Expr& expr, const Substitution& values) {
  std::unordered_map<const ExprNode*, Expr> done;
  // The original is looked up: a rebuilt node may have folded to a variable that is already a replacement.
  return rebuild(expr, done, [&](const Expr& original, const Expr& rebuilt) {
    const auto found = original->op == Op::Var ? values.find(original) : values.end();
    return found == values.end() ? rebuilt : found->second;
  });
}

}  // namespace tw
