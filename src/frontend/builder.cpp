#include "frontend/builder.h"

#include <algorithm>

#include "analysis/effects.h"
#include "frontend/kernel_name.h"
#include "frontend/limits.h"
#include "ir/printer.h"

namespace tw::frontend {
namespace {

/// Larger definitions stay behind their names, so that a chain of snapshots does not expand exponentially.
constexpr uint32_t kMaxExpandedSize = 128;

}  // namespace

std::string kernel_name(const Function& function) {
  std::string name;
  for (const char c : function.name) {
    const bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (letter || (!name.empty() && (c == '_' || (c >= '0' && c <= '9')))) name += c;
  }
  name += name.empty() ? "tile_kernel" : "_kernel";
  return function.kernels.empty() ? name : fmt::format("{}_{}", name, function.kernels.size());
}

Builder::Builder(std::string name, Span span) : span_(std::move(span)) {
  function_.name = std::move(name);
  function_.span = span_;
}

int Builder::depth_of(const Expr& expr) {
  if (expr->args.empty()) return 1;
  if (const auto known = depths_.find(expr); known != depths_.end()) return known->second;
  int deepest = 0;
  for (const Expr& arg : expr->args) deepest = std::max(deepest, arg ? depth_of(arg) : 0);
  return depths_[expr] = deepest + 1;
}

Value Builder::value(const Expr& expr) {
  if (expr->size > kMaxExpressionSize) {
    fail("this expression has more than {} operations, which is the limit; assign parts of it to names",
         kMaxExpressionSize);
  }
  if (expr->size > kMaxExpressionDepth && depth_of(expr) > kMaxExpressionDepth) {
    fail("this expression is nested more than {} deep, which is the limit; assign parts of it to names, or use a loop",
         kMaxExpressionDepth);
  }
  Value result;
  result.expr = expr;
  if (expr->reads_memory && in_launch()) {
    result.loaded_at = Position{.scope = scopes_.back().id, .index = scopes_.back().body.size(), .epoch = epoch_};
  }
  return result;
}

Expr Builder::read(const Value& value) {
  if (!value.loaded_at || value.loaded_at->epoch == epoch_) return value.expr;
  const Position position = *value.loaded_at;
  const auto scope =
      std::find_if(scopes_.begin(), scopes_.end(), [&](const auto& s) { return s.id == position.scope; });
  if (scope == scopes_.end()) {
    fail("`{}` was read in a branch, loop or launch that has ended; keep the value in a T.alloc_var",
         to_string(value.expr));
  }
  const auto [first, last] = scope->snapshots.equal_range(position.index);
  for (auto taken = first; taken != last; ++taken) {
    if (as<Let>(taken->second)->value == value.expr) return as<Let>(taken->second)->var;
  }
  require_in_scope(value.expr);
  Var var = make_var("loaded", value.expr->dtype);
  scope->snapshots.emplace(position.index, make_stmt(Let{var, value.expr}, span_));
  scope->vars.push_back(var);
  vars_.insert(var);
  return var;
}

Expr Builder::snapshot(const std::string& name, const Expr& expr) {
  // An address keeps its element type only while it is a place.
  const bool unchanging = expr->op == Op::Const || expr->op == Op::Var || expr->op == Op::Place;
  if (unchanging || (!in_launch() && !expr->reads_memory)) return expr;
  Var var = make_var(name, expr->dtype);
  emit(Let{var, expr});
  if (!expr->reads_memory) {
    const Expr definition = expand(expr);
    if (definition->size <= kMaxExpandedSize) definitions_.emplace(var, definition);
  }
  return var;
}

void Builder::add_tensor(const Buffer& tensor) {
  if (in_launch()) fail("the tensor '{}' must be declared outside `with T.Kernel`", tensor->name);
  for (const auto* sizes : {&tensor->shape, &tensor->strides}) {
    for (const Expr& size : *sizes) {
      if (size->reads_memory) fail("the shape of '{}' cannot depend on a tensor's elements", tensor->name);
      visit(size, [&](const Expr& part) {
        if (part->op != Op::Var || !arguments_.insert(part).second) return;
        vars_.insert(part);
        function_.symbols.push_back(part);
      });
    }
  }
  buffers_.insert(tensor);
}

void Builder::add_scratch(const Buffer& tensor) {
  for (const Expr& size : tensor->shape) require_known_at_launch(size, "the shape of a global tensor");
  function_.scratch.push_back(tensor);
  buffers_.insert(tensor);
}

void Builder::add_scalar(const Var& scalar) {
  arguments_.insert(scalar);
  vars_.insert(scalar);
}

void Builder::emit_or_defer(StmtKind stmt) {
  if (in_launch()) {
    emit(std::move(stmt));
  } else {
    deferred_.push_back(make_stmt(std::move(stmt), span_));
  }
}

void Builder::import_source(const std::string& source) {
  std::string& imported = in_launch() ? launch_.kernel.imported_source : imported_source_;
  if (!source.empty() && imported.find(source) == std::string::npos) imported += source + "\n";
}

Function Builder::finish(std::vector<Parameter> parameters) {
  ensure(!in_launch(), "a launch is still open");
  if (deferred_.size() > launched_with_ && as<Assert>(deferred_.back()) != nullptr) {
    refuse(deferred_.back()->span, "a check of run-time values is made by the launches after it, but none follows");
  }
  function_.parameters = std::move(parameters);
  return std::move(function_);
}

OpenScope& Builder::push_scope() {
  if (scopes_.size() > kMaxNesting) {
    fail("branches and loops are nested more than {} deep, which is the limit (each `elif` counts as a level)",
         kMaxNesting);
  }
  OpenScope scope;
  scope.id = ++epoch_;
  scope.span = span_;
  scope.facts = facts();
  return scopes_.emplace_back(std::move(scope));
}

void Builder::define(const Var& var) {
  scopes_.back().vars.push_back(var);
  vars_.insert(var);
}

void Builder::open_launch(Launch launch) {
  if (in_launch()) fail("T.Kernel cannot be nested; end the first launch before starting another");
  launch_ = std::move(launch);
  Kernel& kernel = launch_.kernel;
  kernel.name = kernel_name(function_);
  kernel.span = span_;
  kernel.imported_source = imported_source_;

  Kernel widened = kernel;
  for (Expr& extent : widened.grid) extent = as_int(extent) ? maximum(extent, 2) : extent;
  push_scope().facts = Facts(function_, widened);
  for (const Var& var : kernel.block_vars) define(var);
  define(kernel.thread);
  if (kernel.vector_core) define(kernel.vector_core);
  for (const Stmt& stmt : deferred_) {
    span_ = stmt->span;
    emit(stmt->kind);
  }
  launched_with_ = deferred_.size();
  span_ = kernel.span;
}

Kernel& Builder::close_launch() {
  ensure(scopes_.size() == 1, "a branch or loop is still open");
  launch_.kernel.body = close().body;
  return function_.kernels.emplace_back(std::move(launch_.kernel));
}

Launch& Builder::launch(std::string_view what) {
  if (!in_launch()) fail("{} must be inside `with T.Kernel(...)`", what);
  return launch_;
}

void Builder::count_statement() {
  if (++statements_ > kMaxStatements) {
    fail("the function has more than {} statements once its macros are expanded, which is the limit; use loops",
         kMaxStatements);
  }
}

void Builder::emit(StmtKind stmt) {
  launch("a statement that reads or writes a tensor");
  require_unconditional("an operation with effects");
  count_statement();
  const Stmt made = make_stmt(std::move(stmt), span_);
  require_operands_in_scope(made);

  OpenScope& scope = scopes_.back();
  for (const Var& var : defined_vars(made)) define(var);
  const auto* allocate = as<Allocate>(made);
  const auto* bind = as<Bind>(made);
  if (allocate != nullptr || bind != nullptr) {
    buffers_.insert(scope.buffers.emplace_back(allocate != nullptr ? allocate->buffer : bind->buffer));
  }
  const auto* let = as<Let>(made);
  if (let == nullptr || calls_extern(let->value)) ++epoch_;
  scope.facts.step_over(made);
  scope.body.push_back(made);
  ++scope.unrolled_size;
}

OpenScope& Builder::open(StmtKind header) {
  launch("a run-time branch or loop");
  require_unconditional("a branch or loop");
  count_statement();
  const Stmt made = make_stmt(header, span_);
  require_operands_in_scope(made);
  OpenScope& scope = push_scope();
  scope.header = std::move(header);
  for (const Var& var : defined_vars(made)) define(var);
  return scope;
}

OpenScope Builder::close() {
  ensure(in_launch(), "no scope is open");
  OpenScope scope = std::move(scopes_.back());
  scopes_.pop_back();
  ++epoch_;
  for (const Var& var : scope.vars) vars_.erase(var);
  for (const Buffer& buffer : scope.buffers) buffers_.erase(buffer);
  for (auto late = scope.snapshots.rbegin(); late != scope.snapshots.rend(); ++late) {
    scope.body.insert(scope.body.begin() + static_cast<ptrdiff_t>(late->first), late->second);
  }
  return scope;
}

void Builder::emit_closed(StmtKind stmt, const OpenScope& scope, int64_t copies) {
  OpenScope& outer = scopes_.back();
  outer.unrolled_size += std::max<int64_t>(scope.unrolled_size, 1) * std::min(copies, kMaxUnrolledStatements + 1);
  if (outer.unrolled_size > kMaxUnrolledStatements) {
    refuse(scope.span, "unrolling gives more than {} statements, which is the limit; use T.serial for the outer loops",
           kMaxUnrolledStatements);
  }
  outer.body.push_back(make_stmt(std::move(stmt), scope.span));
}

bool Builder::in_parallel() const {
  return std::any_of(scopes_.begin(), scopes_.end(), [](const OpenScope& scope) { return scope.is<Parallel>(); });
}

void Builder::require_unconditional(std::string_view what) const {
  if (conditional_operands_ > 0) {
    fail("{} cannot be in the conditional part of a run-time `and`, `or` or `a if c else b`; use an `if` statement",
         what);
  }
}

void Builder::require_in_scope(const Buffer& buffer) const {
  if (!in_scope(buffer)) {
    fail("'{}' is used outside the branch, loop or launch that declares it; declare it further out", buffer->name);
  }
}

void Builder::require_in_scope(const Expr& expr) const {
  visit(expr, [&](const Expr& part) {
    if (part->op == Op::Place) require_in_scope(part->buffer);
    if (part->op == Op::Var && !vars_.contains(part)) {
      fail(
          "'{}' has no value here: a run-time value lasts to the end of its branch, loop or launch (keep it in a "
          "T.alloc_var), and a T.dynamic size must be in some tensor parameter's shape or strides",
          part->name);
    }
  });
}

void Builder::require_operands_in_scope(const Stmt& stmt) const {
  for_each_expr(stmt, [&](const Expr& expr) { require_in_scope(expr); });
  for_each_region(stmt, [&](const Region& region) { require_in_scope(region.buffer); });
}

void Builder::require_known_at_launch(const Expr& expr, std::string_view what) const {
  if (expr->reads_memory) fail("{} cannot depend on a tensor's elements; pass the value as a scalar parameter", what);
  visit(expr, [&](const Expr& part) {
    if (part->op == Op::Var && !arguments_.contains(part)) {
      fail("{} uses '{}', which is neither a scalar parameter nor in a tensor parameter's shape or strides", what,
           part->name);
    }
  });
}

}  // namespace tw::frontend
