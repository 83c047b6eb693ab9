#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/masked_loads.h"
#include "targets/cpu/passes.h"
#include "targets/cpu/product_tile.h"
#include "targets/cpu/widen.h"
#include "targets/llvm/intrinsics.h"
#include "targets/llvm/wide_access.h"

namespace tw::cpu {
namespace {

/// A loop of up to this many vectors is unrolled if its body is short, so that the locals it indexes can be registers.
constexpr int64_t kMostUnrolled = 8;
constexpr int64_t kUnrolledNodes = 160;

/// In a row of so many vectors, few hold an edge.
constexpr int64_t kLongRow = 8;
/// Up to so many elements, finding a run's vectors and their masks takes as long as moving them.
constexpr int64_t kShortRun = 64;

/// Down the columns of a large tensor, so many vectors take whole runs of lines from memory, so many rows ahead.
constexpr int kStreamedVectors = 8;
constexpr int64_t kRowsAhead = 12;

/// One way to run a parallel loop as vectors.
struct Choice {
  size_t axis = 0;
  int lanes = 1;
  /// Rough cycles for each iteration.
  double cost = 0;
  std::string obstacle;
  bool interleaves = false;
};

/// As many as fill a register with the widest type that is accessed or computed in floating point.
int full_lanes(const Block& body, const llvm::Machine& machine) {
  int lanes = machine.vector_bytes() / 2;
  visit_exprs(body, [&](const Expr& expr) {
    if (expr->op == Op::Place) lanes = std::min(lanes, machine.lanes(expr->buffer->dtype));
    if (is_float(expr->dtype) && expr->op > Op::Extern) lanes = std::min(lanes, machine.lanes(DType::F32));
  });
  return lanes;
}

/// Whether it writes a local from outside, or updates a tile that has no more than `count` elements.
bool updates_accumulators(const Block& body, int64_t count) {
  Effects effects = effects_of(body);
  visit(body, [&](const Stmt& stmt) {
    if (const auto* allocation = as<Allocate>(stmt)) effects.writes.erase(allocation->buffer);
  });
  return std::ranges::any_of(effects.writes, [&](const Buffer& buffer) {
    if (buffer->scope != Scope::Shared) return buffer->scope == Scope::Local;
    return effects.reads.contains(buffer) && product(tile_shape(buffer)) <= count &&
           count_nodes(body) <= kUnrolledNodes;
  });
}

/// A short serial loop in each iteration, such as a sum down a column, waits for its own last step unless it runs on
/// several vectors at once.
bool is_bound_by_latency(const Block& body) {
  const auto is_long = [](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    return loop != nullptr && !holds<For>(loop->body) && count_nodes(loop->body) > kUnrolledNodes;
  };
  // A long sum has its steps twice, and carries that run seldom.
  const bool has_nest = any_of(body, [](const Stmt& stmt) { return as<For>(stmt) && holds<For>(as<For>(stmt)->body); });
  return holds<For>(body) && !any_of(body, is_long) && count_nodes(body) <= (has_nest ? 3 : 1) * kUnrolledNodes;
}

/// A core does not foresee loads that step from page to page. Gives the body with prefetches in the loops that do so.
Block prefetching_columns(const Block& body, const Var& across) {
  constexpr int64_t kFarBytes = 1024;
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (as<For>(stmt) == nullptr || holds<For>(as<For>(stmt)->body)) return std::nullopt;
    For loop = *as<For>(stmt);
    if (as_int(loop.end - loop.begin).value_or(INT32_MAX) < 2 * kRowsAhead) return std::nullopt;
    const DefinedVars inner(loop.body);
    visit_exprs(as<For>(stmt)->body, [&](const Expr& part) {
      if (part->op != Op::Load) return;
      const Buffer& tensor = part->args[0]->buffer;
      const Expr& offset = part->args[0]->args[0];
      const std::optional<Affine> down = affine_in(offset, loop.var);
      const std::optional<Affine> along = affine_in(offset, across);
      if (tensor->scope != Scope::Global || !down || !along || along->coefficient != 1 || inner.may_change(offset) ||
          down->coefficient < kFarBytes * 8 / bits(tensor->dtype) ||
          bytes(tensor->dtype, as_int(tensor->shape[0]).value_or(0)) < 4 * cache_bytes()) {
        return;
      }
      const Expr ahead = substitute(offset, {{loop.var, loop.var + kRowsAhead}});
      loop.body.insert(loop.body.begin(), make_stmt(Evaluate{llvm::prefetch(place(tensor, {ahead}))}));
    });
    return loop.body == as<For>(stmt)->body ? std::nullopt : std::optional(Block{make_stmt(loop, stmt->span)});
  });
}

Choice choose(const Parallel& loop, const Facts& inside, const Job& job) {
  Choice best{.obstacle = "it has one iteration"};
  const int widest = full_lanes(loop.body, job.machine);
  for (size_t axis = loop.vars.size(); axis-- > 0;) {
    const Var& var = loop.vars[axis];
    const int64_t used = std::min<int64_t>(as_int(loop.extents[axis]).value_or(widest), widest);
    if (used <= 1) continue;
    const int lanes = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(used)));
    Widened trial =
        widen(loop.body, {var, make_var("vector", var->dtype) * lanes, lanes, boolean(true)}, inside, job.function);
    if (bits(var->dtype) < 32) trial.obstacle = "its index is narrower than 32 bits";
    // Gathers and scatters are no faster than the scalar accesses that they stand for.
    if (trial.obstacle.empty() && trial.scattered >= trial.contiguous)
      trial.obstacle = "most accesses are not contiguous";
    const double cost =
        static_cast<double>(trial.contiguous + trial.skipped + trial.scattered * lanes) / static_cast<double>(used);
    if (trial.obstacle.empty() && (best.lanes == 1 || cost < best.cost))
      best = {axis, lanes, cost, "", trial.interleaves};
    if (best.lanes == 1 && axis + 1 == loop.vars.size()) best.obstacle = trial.obstacle;
    if (best.lanes != widest || trial.scattered + trial.skipped != 0) continue;
    const int most = prefetching_columns(loop.body, var) != loop.body ? kStreamedVectors : kIndependentVectors;
    const int64_t vectors = std::min<int64_t>(as_int(loop.extents[best.axis]).value_or(0) / widest, most);
    if (best.axis == axis && vectors > 1 && is_bound_by_latency(loop.body)) {
      best.lanes *= static_cast<int>(std::bit_floor(static_cast<uint64_t>(vectors)));
    }
    break;
  }
  return best;
}

/// The loop with its last axis written out in each iteration, if that axis is as short as the channels of a pixel.
std::optional<Parallel> with_last_axis_unrolled(Parallel loop) {
  const int64_t length = loop.vars.size() > 1 ? as_int(loop.extents.back()).value_or(0) : 0;
  if (length < 2 || length > llvm::kLargestGroup || holds<For>(loop.body) || count_nodes(loop.body) > kUnrolledNodes)
    return std::nullopt;
  const Var var = loop.vars.back();
  loop.body = {make_stmt(For{var, integer(0, var->dtype), integer(length, var->dtype), loop.body, LoopKind::Unrolled})};
  loop.vars.pop_back();
  loop.extents.pop_back();
  return loop;
}

/// Whole vectors, and then a masked one for what is left. `around` puts any inner loops around each vector's work.
Block vector_loop(const Block& body, const Var& var, const Expr& extent, int lanes, const Facts& inside,
                  const Function& function, const std::function<Block(const Block&)>& around) {
  // A test that no iteration can change is made once.
  if (const auto* branch = body.size() == 1 ? as<If>(body[0]) : nullptr;
      branch != nullptr && branch->otherwise.empty() && as_int(extent).value_or(0) > 0 &&
      !uses(branch->condition, var) && !depends(function, effects_of(branch->condition), effects_of(branch->then))) {
    return branch_on(branch->condition, vector_loop(branch->then, var, extent, lanes, inside, function, around));
  }
  const auto at = [&](const Expr& first, const Expr& mask, bool is_long_row = false) {
    const Block step = widen(body, {var, first, lanes, mask}, inside, function).body;
    const Block bypassing = is_long_row ? bypassing_masks(step) : step;
    return around(bypassing != step ? bypassing : prefetching_masked_loads(step));
  };
  const Expr vectors = extent / lanes;
  const int64_t known = as_int(vectors).value_or(INT32_MAX);
  Block result;
  if ((known <= kMostUnrolled && known * count_nodes(body) <= kUnrolledNodes) ||
      (known <= kIndependentVectors && updates_accumulators(body, known * lanes))) {
    for (int64_t i = 0; i < known; ++i) append(result, at(integer(i * lanes, var->dtype), boolean(true)));
  } else {
    const bool is_long_row = !inside.proves(lt(extent, kLongRow * lanes));
    result = repeat(var->name, vectors, [&](const Expr& i) { return at(i * lanes, boolean(true), is_long_row); });
  }
  const Expr rest = extent % lanes;
  if (is_int(rest, 0)) return result;
  const Expr tail = lt(ramp(integer(0), integer(1), lanes), cast(DType::I32, rest));
  append(result, branch_on(both(lt(0, extent), lt(0, rest)), at(extent - rest, tail)));
  return result;
}

/// Serial loops over the box. Those whose indices masks use are outermost, so that the masks are seldom worked out.
Block nest_by_masks(const std::vector<Var>& vars, const std::vector<Expr>& extents, Block body) {
  std::vector<bool> is_masked(vars.size());
  visit_exprs(body, [&](const Expr& expr) {
    for (size_t i = 0; expr->op == Op::Place && i < vars.size(); ++i)
      is_masked[i] = is_masked[i] || uses(mask_of(expr), vars[i]);
  });
  for (const bool masked : {false, true}) {
    for (size_t i = vars.size(); i-- > 0;) {
      if (is_masked[i] == masked) body = nest({vars[i]}, {extents[i]}, std::move(body));
    }
  }
  return body;
}

Block lower_loop(const Stmt& stmt, const Facts& facts, const Job& job) {
  const Facts inside = facts.inside(stmt, as<Parallel>(stmt)->body);
  Parallel loop = *as<Parallel>(stmt);
  Choice choice = choose(loop, inside, job);
  if (const std::optional<Parallel> unrolled = with_last_axis_unrolled(loop)) {
    const Choice other = choose(*unrolled, inside, job);
    const auto length = static_cast<double>(*as_int(loop.extents.back()));
    if (other.interleaves && (choice.lanes == 1 || other.cost < choice.cost * length)) {
      loop = *unrolled;
      choice = other;
    }
  }

  Block result;
  std::vector<Var> vars = loop.vars;
  std::vector<Expr> extents = loop.extents;
  for (size_t i = 0; i < vars.size(); ++i) {
    extents[i] = cast(vars[i]->dtype, extents[i]);
    if (!extents[i]->reads_memory) continue;
    const Var read_once = make_var("extent", vars[i]->dtype);
    result.push_back(make_stmt(Let{read_once, std::exchange(extents[i], read_once)}));
  }

  Block body = loop.body;
  if (choice.lanes > 1) {
    const Var var = vars[choice.axis];
    const Expr extent = extents[choice.axis];
    vars.erase(vars.begin() + static_cast<ptrdiff_t>(choice.axis));
    extents.erase(extents.begin() + static_cast<ptrdiff_t>(choice.axis));
    // A short run whose length is not constant is cut into vectors once, and not again for each row.
    const bool rows_inside = !as_int(extent) && inside.proves(le(extent, kShortRun));
    body = vector_loop(prefetching_columns(loop.body, var), var, extent, choice.lanes, inside, job.function,
                       [&](const Block& step) { return rows_inside ? nest_by_masks(vars, extents, step) : step; });
    if (rows_inside) vars.clear();
  }
  if (stmt->span) {
    const std::string text = choice.lanes > 1 ? fmt::format("runs as vectors of {} lanes", choice.lanes)
                                              : "runs one element at a time, because " + choice.obstacle;
    const std::vector<Note>& notes = job.context.notes;
    // A loop's copy for the interior says the same as the loop.
    if (notes.empty() || notes.back().span != stmt->span || notes.back().text != text)
      job.context.note(stmt->span, "vectors", text);
  }
  append(result, nest(vars, extents, body));
  return result;
}

}  // namespace

Kernel vectorize(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = rewrite_with_facts(kernel.body, Facts(job.function, kernel),
                                   [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
                                     if (as<Parallel>(stmt) == nullptr) return std::nullopt;
                                     return lower_loop(stmt, facts, job);
                                   });
  return result;
}

}  // namespace tw::cpu
