#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/passes.h"

namespace tw::ascend {
namespace {

void admit_type(DType dtype, const Span& span) {
  const bool is_short_float = is_float(dtype) && bits(dtype) < 16;
  if (dtype == DType::F64 || is_short_float) {
    refuse(span, "Atlas A2 and A3 have no {}; use {}", name_of(dtype), is_short_float ? "float16" : "float32");
  }
  if (bits(dtype) < 8) refuse(span, "the target ascendc does not support {}; unpack it from uint8", name_of(dtype));
}

void admit_statement(const Stmt& stmt, const Span& span) {
  for_each_region(stmt, [&](const Region& region) { admit_type(region.buffer->dtype, span); });
  for_each_expr(stmt, [&](const Expr& whole) {
    visit(whole, [&](const Expr& expr) {
      admit_type(expr->op == Op::Place ? expr->buffer->dtype : expr->dtype, span);
      if (expr->op == Op::Extern) refuse(span, "an NPU cannot run the external function '{}'", expr->name);
    });
  });
  if (as<Print>(stmt) != nullptr || as<Assert>(stmt) != nullptr) {
    refuse(span, R"(the target ascendc does not support printing or assertions; debug with target="cpu")");
  }
  if (as<GridBarrier>(stmt) != nullptr) {
    refuse(span, "the target ascendc runs blocks in turn, so they cannot wait for each other; start a second T.Kernel");
  }
  if (as<Instruction>(stmt) != nullptr || as<Role>(stmt) != nullptr) {
    refuse(span, "this is an operation of a GPU's threads, which an NPU does not have");
  }
}

}  // namespace

Kernel admit(const Kernel& kernel, const Job& job) {
  if (!kernel.imported_source.empty()) refuse(kernel.span, "the target ascendc cannot compile imported source");
  visit(kernel.body, [&](const Stmt& stmt) { admit_statement(stmt, stmt->span ? stmt->span : kernel.span); });
  for (const Parameter& parameter : job.function.parameters) {
    if (const Var* scalar = std::get_if<Var>(&parameter)) admit_type((*scalar)->dtype, job.function.span);
  }
  if (const Stmt observer = kernel.threads > 1 ? thread_count_observer(kernel) : nullptr) {
    refuse(observer->span ? observer->span : kernel.span,
           "this depends on the block's {} threads, but an NPU has none; use T.Parallel, or threads=1", kernel.threads);
  }
  Kernel result = kernel;
  result.threads = 1;
  if (kernel.thread) result.body = substitute(kernel.body, {{kernel.thread, integer(0)}});
  result.body = rewrite(result.body, [](const Stmt& stmt) -> std::optional<Block> {
    return as<Barrier>(stmt) != nullptr ? std::optional(Block{}) : std::nullopt;
  });
  return result;
}

}  // namespace tw::ascend
