#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "ir/stmt.h"

// Generic traversals. Rewrites return the same node where nothing changed.

namespace tw {

using ExprVisitor = std::function<void(const Expr&)>;
using ExprRewriter = std::function<Expr(const Expr&)>;
using Substitution = std::unordered_map<Expr, Expr, ExprHash>;

/// Every subexpression, operands first.
void visit(const Expr& expr, const ExprVisitor& visitor);
bool any_of(const Expr& expr, const std::function<bool(const Expr&)>& predicate);
bool uses(const Expr& expr, const Var& var);
bool uses_any(const Expr& expr, const std::vector<Var>& vars);
/// Whether it has a variable that is none of `vars`.
bool uses_other_than(const Expr& expr, const std::vector<Var>& vars);
/// The variables in the expressions, each once, in the order of first use.
std::vector<Var> variables_in(const std::vector<Expr>& exprs);
/// Rebuilds from the leaves up, passing each rebuilt node through `rewriter`.
Expr rewrite(const Expr& expr, const ExprRewriter& rewriter);
/// Replaces variables.
Expr substitute(const Expr& expr, const Substitution& values);

/// The expressions that the statement itself evaluates, those of its regions included; none is null.
/// Variables that it defines and statements that it holds are left out.
void for_each_expr(const Stmt& stmt, const ExprVisitor& visitor);
void for_each_region(const Stmt& stmt, const std::function<void(const Region&)>& visitor);
bool has_region(const Stmt& stmt);
void for_each_block(const Stmt& stmt, const std::function<void(const Block&)>& visitor);
Stmt map_exprs(const Stmt& stmt, const ExprRewriter& rewriter);
Stmt map_regions(const Stmt& stmt, const std::function<Region(const Region&)>& rewriter);
Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& rewriter);
/// The variables that the statement defines, for its body or for the rest of its block.
std::vector<Var> defined_vars(const Stmt& stmt);

/// Every statement at any depth, in program order, outer ones first.
void visit(const Block& block, const std::function<void(const Stmt&)>& visitor);
bool any_of(const Block& block, const std::function<bool(const Stmt&)>& predicate);
/// Whether a statement at any depth is a `Kind`.
template <class Kind>
bool holds(const Block& block) {
  return any_of(block, [](const Stmt& stmt) { return as<Kind>(stmt) != nullptr; });
}
inline bool has_product(const Stmt& stmt) { return holds<Gemm>({stmt}); }
/// Every subexpression of every statement at any depth.
void visit_exprs(const Block& block, const ExprVisitor& visitor);
/// The buffer of every place and region at any depth, views as themselves; one may come many times.
void visit_buffers(const Block& block, const std::function<void(const Buffer&)>& visitor);
bool uses(const Block& block, const Var& var);
/// Replaces each statement, inner ones first, by what `rewriter` returns; nothing keeps it.
Block rewrite(const Block& block, const std::function<std::optional<Block>(const Stmt&)>& rewriter);
/// Puts `replacement` where `old` stands, at any depth.
Block replace_statement(const Block& block, const Stmt& old, const Block& replacement);
/// Applies `rewrite` to every expression at any depth.
Block rewrite_exprs(const Block& block, const ExprRewriter& rewriter);
Block substitute(const Block& block, const Substitution& values);
/// Moves every place, region and allocation of `from` to `to`, whose extra leading dimensions take `leading`.
Block redirect(const Block& block, const Buffer& from, const Buffer& to, const std::vector<Expr>& leading = {});

}  // namespace tw
