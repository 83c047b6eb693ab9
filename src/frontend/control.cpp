#include "frontend/control.h"

#include <algorithm>

#include "analysis/effects.h"
#include "frontend/annotations.h"
#include "frontend/buffers.h"
#include "frontend/collectives.h"
#include "frontend/limits.h"
#include "frontend/reducers.h"
#include "frontend/roles.h"
#include "frontend/scalars.h"
#include "ir/printer.h"

namespace tw::frontend {
namespace {

using Exprs = std::vector<Expr>;

std::string name_at(const Names& names, size_t index, size_t count, std::string_view fallback) {
  return names.size() == count ? names[index] : fmt::format("{}{}", fallback, index);
}

/// Loop bounds are read once, before the loop.
Expr read_bound(Builder& builder, const Value& value, std::string_view what) {
  const Expr bound = read_index(builder, value, what);
  return bound->reads_memory ? builder.snapshot("bound", bound) : bound;
}

Exprs read_extents(Builder& builder, const Values& values, std::string_view loop) {
  if (values.empty() || values.size() > kMaxRank) {
    builder.fail("{} takes 1 to {} extents, but got {}", loop, kMaxRank, values.size());
  }
  Exprs extents;
  for (const Value& value : values) {
    const Expr extent = read_bound(builder, value, "a loop's extent");
    extents.push_back(as_int(extent) ? maximum(extent, 0) : extent);
  }
  return extents;
}

void learn_range(OpenScope& scope, const Var& var, const Expr& begin, const Expr& end) {
  scope.facts.bind_range(var, begin, as_int(begin) && as_int(end) ? maximum(end, begin + 2) : end);
}

Var open_loop(Builder& builder, LoopKind kind, const Expr& begin, const Expr& end, int stages,
              const std::string& name) {
  const DType dtype = promote(begin->dtype, end->dtype);
  const For loop{make_var(name, dtype), cast(dtype, begin), cast(dtype, end), {}, kind, stages};
  learn_range(builder.open(loop), loop.var, loop.begin, loop.end);
  return loop.var;
}

/// Joins a parallel loop with one that is its whole body, snapshots aside.
void merge_nested(Builder& builder, Parallel& outer) {
  const auto is_parallel = [](const Stmt& stmt) { return as<Parallel>(stmt) != nullptr; };
  Stmt nested;
  visit(outer.body, [&](const Stmt& stmt) { nested = !nested && is_parallel(stmt) ? stmt : nested; });
  if (!nested) return;

  const Parallel& inner = *as<Parallel>(nested);
  const Block before(outer.body.begin(), outer.body.end() - 1);
  const Effects inside = effects_of(inner.body);
  std::vector<Var> defined = outer.vars;
  bool direct = nested == outer.body.back();
  for (const Stmt& stmt : before) {
    const auto* let = as<Let>(stmt);
    const Effects effects = effects_of(stmt);
    const auto overwritten = [&](const Buffer& buffer) { return inside.writes.contains(buffer); };
    direct = direct && let != nullptr && !effects.observable &&
             std::none_of(effects.reads.begin(), effects.reads.end(), overwritten);
    if (let != nullptr) defined.push_back(let->var);
  }
  for (size_t axis = 0; axis < inner.vars.size(); ++axis) {
    const Expr extent = builder.expand(inner.extents[axis]);
    direct = direct && !uses_any(extent, defined);
    outer.vars.push_back(inner.vars[axis]);
    outer.extents.push_back(extent);
  }
  if (!direct) {
    refuse(
        nested->span,
        "a T.Parallel inside another must be its whole body, with extents that do not depend on it; use T.serial here");
  }
  outer.body = before;
  append(outer.body, inner.body);
}

}  // namespace

Values pure_values(const std::vector<Expr>& exprs) {
  Values values;
  for (const Expr& expr : exprs) values.push_back(pure_value(expr));
  return values;
}

Values begin_launch(Builder& builder, const Values& grid, const Values& threads, const Names& names,
                    const Var& vector_core) {
  if (grid.empty() || grid.size() > 3) builder.fail("T.Kernel takes 1 to 3 grid sizes, but got {}", grid.size());
  if (threads.empty() || threads.size() > 3) builder.fail("`threads` takes 1 to 3 sizes, but got {}", threads.size());
  Launch launch;
  Kernel& kernel = launch.kernel;
  kernel.threads = 1;
  for (size_t axis = 0; axis < threads.size(); ++axis) {
    const int64_t count = read_constant(builder, threads[axis], "`threads`");
    if (count < 1 || count > kMaxThreads / kernel.threads) {
      builder.fail("a block has 1 to {} threads, but `threads` is {}", kMaxThreads,
                   shape_text(read_indices(builder, threads, "`threads`")));
    }
    launch.threads.at(axis) = static_cast<int>(count);
    kernel.threads *= static_cast<int>(count);
  }
  kernel.thread = make_var("thread");
  kernel.vector_core = vector_core;
  Values indices;
  for (const Expr& extent : read_indices(builder, grid, "a grid size")) {
    builder.require_known_at_launch(extent, "the grid");
    if (const int64_t count = as_int(extent).value_or(0); count < 0 || count > kMaxDimension) {
      builder.fail("a grid size must be from 0 to {}, but got {}", kMaxDimension, count);
    }
    kernel.grid.push_back(cast(DType::I32, extent));
    kernel.block_vars.push_back(make_var(name_at(names, indices.size(), grid.size(), "block")));
    indices.push_back(pure_value(kernel.block_vars.back()));
  }
  builder.open_launch(std::move(launch));
  return indices;
}

void end_launch(Builder& builder) {
  const auto layouts = std::move(builder.launch("the end of a launch").layouts);
  const Reducers reducers = builder.launch("the end of a launch").reducers;
  const Exchanges exchanges = builder.launch("the end of a launch").exchanges;
  Kernel& kernel = builder.close_launch();
  settle_roles(builder, kernel);
  kernel.body = expand_reducers(builder, kernel, reducers);
  kernel.body = converge_exchanges(builder.function(), kernel, exchanges);
  for (const auto& [tensor, layout] : layouts)
    kernel.body = apply_layout(builder.function(), kernel.body, tensor, layout);
}

std::pair<Value, Value> thread_axis(Builder& builder, int axis) {
  const Launch& launch = builder.launch("a thread index");
  if (axis < 0 || axis > 2) builder.fail("threads have the axes 0, 1 and 2, not {}", axis);
  int below = 1;
  for (int lower = 0; lower < axis; ++lower) below *= launch.threads.at(lower);
  const int count = launch.threads.at(axis);
  Expr index = launch.kernel.thread / below;
  if (below * count < launch.kernel.threads) index = index % count;
  return {pure_value(count == 1 ? integer(0) : index), integer_literal(count)};
}

std::pair<Value, Value> block_axis(Builder& builder, int axis) {
  const Kernel& kernel = builder.launch("a block index").kernel;
  if (axis < 0 || axis > 2) builder.fail("a grid has the axes 0, 1 and 2, not {}", axis);
  if (static_cast<size_t>(axis) >= kernel.grid.size()) return {integer_literal(0), integer_literal(1)};
  return {pure_value(kernel.block_vars[axis]), pure_value(kernel.grid[axis])};
}

void begin_if(Builder& builder, const Value& condition) {
  builder.open(If{read_as(builder, DType::Bool, condition), {}, {}});
}

void begin_else(Builder& builder) {
  OpenScope then = builder.close();
  if (!then.header) internal_error("`else` follows no `if`");
  builder.at(then.span);
  OpenScope& otherwise = builder.open(If{std::get<If>(*then.header).condition, std::move(then.body), {}});
  otherwise.in_else = true;
  otherwise.unrolled_size = then.unrolled_size;
}

Value begin_for(Builder& builder, LoopKind kind, const Value& start, const Value& stop, const Value& step, int stages,
                const std::string& name) {
  if (kind == LoopKind::Pipelined && builder.in_parallel()) {
    builder.fail("T.Pipelined cannot be inside T.Parallel; use T.serial, or make it the outer loop");
  }
  if (stages < 0) builder.fail("num_stages cannot be negative, but got {}", stages);
  const Expr begin = read_bound(builder, start, "a loop's start");
  const Expr end = read_bound(builder, stop, "a loop's end");
  const Expr stride = read_bound(builder, step, "a loop's step");
  if (is_int(stride, 0)) builder.fail("a loop's step cannot be zero");
  if (is_int(stride, 1)) return pure_value(open_loop(builder, kind, begin, end, stages, name));

  Expr count = 0 - (begin - end) / stride;
  if (!as_int(stride)) count = select(eq(stride, 0), integer(0, count->dtype), count);
  const Var trip = open_loop(builder, kind, integer(0), count, stages, name + "_trip");
  return pure_value(builder.snapshot(name, begin + trip * stride));
}

Values begin_parallel(Builder& builder, const Values& extents, const Names& names) {
  builder.launch("T.Parallel");
  Parallel loop;
  loop.extents = read_extents(builder, extents, "T.Parallel");
  Values indices;
  for (const Expr& extent : loop.extents) {
    loop.vars.push_back(make_var(name_at(names, indices.size(), extents.size(), "i"), extent->dtype));
    indices.push_back(pure_value(loop.vars.back()));
  }
  OpenScope& scope = builder.open(loop);
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    learn_range(scope, loop.vars[axis], integer(0, loop.vars[axis]->dtype), loop.extents[axis]);
  }
  return indices;
}

Values begin_persistent(Builder& builder, const Values& extents, const Value& workers, const Value& index,
                        const Value& group, const Names& names) {
  const Exprs sizes = read_extents(builder, extents, "T.Persistent");
  const Expr wave = read_bound(builder, workers, "wave_size");
  const Expr first = read_bound(builder, index, "the worker's index");
  const Expr band = read_bound(builder, group, "group_size");
  if (as_int(wave).value_or(1) < 1 || as_int(band).value_or(1) < 1) {
    builder.fail("T.Persistent needs a positive wave_size and group_size, but got {} and {}", to_string(wave),
                 to_string(band));
  }
  Expr rows = integer(1);
  for (size_t axis = 0; axis + 1 < sizes.size(); ++axis) rows = rows * sizes[axis];
  const Expr& columns = sizes.back();

  const Var trip = open_loop(builder, LoopKind::Serial, integer(0), ceil_div(rows * columns - first, wave), 0, "wave");
  const Expr tile = builder.snapshot("tile", trip * wave + first);
  Exprs position(sizes.size(), tile);
  if (sizes.size() > 1) {
    const Expr band_start = builder.snapshot("band_start", tile / (rows * band) * band);
    const Expr width =
        is_int(columns % band, 0) ? band : builder.snapshot("band_width", minimum(band, columns - band_start));
    const Expr within = tile % (rows * band);
    position = digits_of(within / width, Exprs(sizes.begin(), sizes.end() - 1));
    position.push_back(band_start + within % width);
  }
  Values indices;
  for (const Expr& coordinate : position) {
    indices.push_back(pure_value(builder.snapshot(name_at(names, indices.size(), sizes.size(), "tile"), coordinate)));
  }
  return indices;
}

void begin_while(Builder& builder) { builder.open(While{boolean(true), {}}); }

void continue_while(Builder& builder, const Value& condition) {
  const Expr truth = read_as(builder, DType::Bool, condition);
  if (is_true(truth)) {
    builder.fail("the condition of this `while` is always true at compile time; keep what it tests in a T.alloc_var");
  }
  builder.require_in_scope(truth);
  OpenScope& scope = builder.scopes().back();
  if (scope.body.empty()) {
    scope.header = While{truth, {}};
  } else {
    builder.emit(If{negation(truth), {make_stmt(Break{}, builder.span())}, {}});
  }
}

void end_scope(Builder& builder) {
  OpenScope scope = builder.close();
  if (!scope.header) internal_error("no branch or loop is open");
  StmtKind stmt = std::move(*scope.header);
  int64_t copies = 1;
  if (auto* branch = std::get_if<If>(&stmt)) {
    (scope.in_else ? branch->otherwise : branch->then) = std::move(scope.body);
  } else if (auto* repeat = std::get_if<While>(&stmt)) {
    repeat->body = std::move(scope.body);
  } else if (auto* part = std::get_if<OnCore>(&stmt)) {
    part->body = std::move(scope.body);
  } else if (auto* loop = std::get_if<For>(&stmt)) {
    loop->body = std::move(scope.body);
    if (loop->kind == LoopKind::Unrolled || loop->kind == LoopKind::Vectorized) {
      copies = std::max<int64_t>(as_int(loop->end - loop->begin).value_or(1), 1);
    }
  } else {
    auto& parallel = std::get<Parallel>(stmt);
    parallel.body = std::move(scope.body);
    // A parallel loop takes no jumps, so `continue` gets a serial loop of one step to end.
    if (scope.continued)
      parallel.body = {make_stmt(For{make_var("once"), integer(0), integer(1), parallel.body}, scope.span)};
    merge_nested(builder, parallel);
  }
  builder.emit_closed(std::move(stmt), scope, copies);
}

void jump(Builder& builder, bool is_break) {
  auto& scopes = builder.scopes();
  const auto loop =
      std::find_if(scopes.rbegin(), scopes.rend(), [](const OpenScope& s) { return s.header && !s.is<If>(); });
  if (loop == scopes.rend()) builder.fail("`break` and `continue` must be inside a run-time loop");
  if (loop->is<OnCore>()) builder.fail("`break` and `continue` cannot leave a T.Scope; put the loop inside it");
  if (loop->is<Parallel>()) {
    if (is_break) builder.fail("`break` cannot end a T.Parallel, whose iterations have no order; use an `if`");
    loop->continued = true;
  }
  builder.emit(is_break ? StmtKind(Break{}) : StmtKind(Continue{}));
}

void require_whole_block(Builder& builder, std::string_view what) {
  builder.launch(what);
  if (builder.in_parallel()) {
    builder.fail("{} needs the whole block, so it cannot be inside T.Parallel; move it out of the loop", what);
  }
}

void sync_threads(Builder& builder, const std::optional<Value>& id, const std::optional<Value>& count) {
  require_whole_block(builder, "the barrier T.sync_threads");
  if (!id && count) builder.fail("T.sync_threads needs a barrier_id to go with its arrive_count");
  if (!id || !count) {
    builder.emit(Barrier{});
    return;
  }
  const int threads = builder.launch("T.sync_threads").kernel.threads;
  const Barrier barrier{cast(DType::I32, read_index(builder, *id, "barrier_id")),
                        cast(DType::I32, read_index(builder, *count, "arrive_count"))};
  constexpr int kWarp = 32;
  if (const int64_t number = as_int(barrier.id).value_or(0); number < 0 || number >= kBarrierIds) {
    builder.fail("barrier_id must be from 0 to {}, but got {}", kBarrierIds - 1, number);
  }
  if (const auto number = as_int(barrier.count); number && (*number < 1 || *number > threads || *number % kWarp != 0)) {
    builder.fail("arrive_count must be a multiple of {} and at most the block's {} threads, but got {}", kWarp, threads,
                 *number);
  }
  builder.emit(barrier);
}

void sync_grid(Builder& builder) {
  require_whole_block(builder, "the barrier T.sync_grid");
  builder.emit(GridBarrier{});
}

void discard(Builder& builder, const Value& value) {
  if (!calls_extern(value.expr)) return;
  const Expr expr = builder.read(value);
  builder.emit(expr->op == Op::Extern ? StmtKind(Evaluate{expr})
                                      : StmtKind(Let{make_var("unused", expr->dtype), expr}));
}

}  // namespace tw::frontend
