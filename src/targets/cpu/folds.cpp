// A thread that folds its own short row needs that row's elements in different vectors, which takes shuffles for each
// operand. So the terms are first made along the rows, and only they are shuffled:
//
//     parallel t: for k: S[t] += A[t, k] * B[t, k]     ==>     parallel t, k: terms[t, k] = A[t, k] * B[t, k]
//                                                              parallel t: for k: S[t] += terms[t, k]

#include <algorithm>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/passes.h"

namespace tw::cpu {
namespace {

constexpr int64_t kShortestRow = 4;
constexpr int64_t kLongestRow = 8;
constexpr int64_t kMostRows = 1024;

/// What each step of the loop joins to a running value; null if the loop does anything else.
Expr term_of(const For& fold) {
  const int64_t length = as_int(fold.end).value_or(0);
  const auto* store = fold.body.size() == 1 ? as<Store>(fold.body[0]) : nullptr;
  if (store == nullptr || !is_int(fold.begin, 0) || length < kShortestRow || length > kLongestRow) return {};
  const Expr& value = store->value;
  const bool joins = value->op == Op::Add || value->op == Op::Max || value->op == Op::Min;
  if (!joins || bits(value->dtype) < 8 || uses(store->place, fold.var) || !is_true(mask_of(store->place))) return {};
  const Expr running = load(store->place);
  if (value->args[0] == running) return value->args[1];
  return value->args[1] == running ? value->args[0] : Expr();
}

/// Whether the term reads several rows along `column`, and nothing across them.
bool joins_rows(const Expr& term, const Var& column) {
  int rows = 0;
  const bool strays = any_of(term, [&](const Expr& part) {
    if (part->op != Op::Place || !uses(part, column)) return part->op == Op::Extern;
    const std::optional<Affine> last = affine_in(indices_of(part).back(), column);
    ++rows;
    return !last || last->coefficient != 1;
  });
  return !strays && rows > 1;
}

std::optional<Block> split(const Stmt& stmt, const Function& function, Block& allocations) {
  const auto* loop = as<Parallel>(stmt);
  if (loop == nullptr || loop->vars.size() != 1) return std::nullopt;
  const int64_t rows = as_int(loop->extents[0]).value_or(0);
  // Other statements might define what a term uses, or skip it.
  const bool is_plain = !any_of(loop->body, [](const Stmt& inner) {
    return as<Store>(inner) == nullptr && as<For>(inner) == nullptr && as<If>(inner) == nullptr;
  });
  if (!is_plain || rows < 2 || rows > kMostRows) return std::nullopt;

  Block result;
  Parallel rest = *loop;
  for (Stmt& inner : rest.body) {
    const auto* fold = as<For>(inner);
    const Expr term = fold != nullptr ? term_of(*fold) : Expr();
    if (!term || !joins_rows(term, fold->var) || depends(function, effects_of(term), effects_of(loop->body))) continue;
    const Buffer terms = make_tile("terms", term->dtype, Scope::Shared, {rows, *as_int(fold->end)});
    const Expr slot = place(terms, {loop->vars[0], fold->var});
    const Var row = make_var(loop->vars[0]->name, loop->vars[0]->dtype);
    const Var column = make_var(fold->var->name, fold->var->dtype);
    const Block body = substitute(Block{assign(slot, term)}, {{loop->vars[0], row}, {fold->var, column}});
    allocations.push_back(make_stmt(Allocate{terms}));
    result.push_back(make_stmt(Parallel{{row, column}, {loop->extents[0], fold->end}, body}));

    For shorter = *fold;
    const Store& store = *as<Store>(fold->body[0]);
    std::vector<Expr> operands = store.value->args;
    std::replace(operands.begin(), operands.end(), term, load(slot));
    shorter.body = {assign(store.place, with_args(store.value, operands))};
    inner = make_stmt(shorter, inner->span);
  }
  if (result.empty()) return std::nullopt;
  result.push_back(make_stmt(rest, stmt->span));
  return result;
}

}  // namespace

Kernel split_folds(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  // The tiles come first, where they keep no loops from fusing.
  result.body.clear();
  const Block body = rewrite(kernel.body, [&](const Stmt& stmt) { return split(stmt, job.function, result.body); });
  append(result.body, body);
  return result;
}

}  // namespace tw::cpu
