#include <algorithm>
#include <numeric>
#include <utility>

#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/crew.h"
#include "targets/gpu/fragments.h"
#include "targets/gpu/group_moves.h"
#include "targets/gpu/hoist_accesses.h"
#include "targets/gpu/interleaved.h"
#include "targets/gpu/partners.h"

namespace tw::gpu {
namespace {

/// Past this many groups, a loop that holds no fragment stays a loop.
constexpr int64_t kMostUnrolledGroups = 32;
constexpr int64_t kLongestGroup = 32;

Expr with_mask(const Expr& target, const Expr& condition) {
  return place(target->buffer, indices_of(target), both(condition, mask_of(target)));
}

/// Lets only one replica of each iteration change memory.
Block only_first_replica(const Block& body, const Expr& is_first, const Span& span) {
  if (is_true(is_first)) return body;
  const std::vector<FragmentAccess> accesses = fragment_accesses(body);
  if (std::none_of(accesses.begin(), accesses.end(), [](const FragmentAccess& access) { return access.writes; })) {
    return {when(is_first, body, span)};
  }
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* write = as<Store>(stmt);
    if (write == nullptr || !is_memory(write->place->buffer)) return std::nullopt;
    return Block{store(with_mask(write->place, is_first), write->value, stmt->span)};
  });
}

/// The body with its closing `if`, as in `if i < n: Y[i] = ...`, turned into masks; nothing if that cannot be done.
std::optional<Block> with_guard_as_masks(Block body) {
  const Stmt last = body.back();
  const auto* guard = as<If>(last);
  if (guard == nullptr || !guard->otherwise.empty() || guard->condition->reads_memory) return std::nullopt;
  bool is_plain = std::all_of(guard->then.begin(), guard->then.end(),
                              [](const Stmt& stmt) { return as<Let>(stmt) != nullptr || as<Store>(stmt) != nullptr; });
  const Block masked = rewrite_exprs(guard->then, [&](const Expr& expr) {
    is_plain &= expr->op != Op::Extern && expr->lanes == 1;
    return is_plain && expr->op == Op::Place ? with_mask(expr, guard->condition) : expr;
  });
  if (!is_plain) return std::nullopt;
  body.pop_back();
  append(body, masked);
  return body;
}

/// Lowers a thread's iterations in groups of consecutive registers, whose accesses to memory are then made together.
class IterationLowering {
 public:
  IterationLowering(const Crew& crew, const Stmt& stmt, const Layout& layout, Facts facts)
      : crew_(crew),
        function_(crew.lowering.function),
        loop_(*as<Parallel>(stmt)),
        span_(stmt->span),
        layout_(layout),
        facts_(std::move(facts)) {
    const Effects effects = effects_of(stmt);
    splits_ = std::none_of(effects.writes.begin(), effects.writes.end(),
                           [](const Buffer& buffer) { return buffer->scope == Scope::Local; }) &&
              !any_of(loop_.body,
                      [](const Stmt& inner) { return as<Allocate>(inner) != nullptr || as<Bind>(inner) != nullptr; });
    for (size_t axis = 0; axis < loop_.vars.size(); ++axis) {
      facts_.bind_range(loop_.vars[axis], integer(0), integer(layout.reach(static_cast<int>(axis))));
    }
  }

  Block run(const Expr& first, int64_t count) {
    Block body = only_first_replica(loop_.body, is_first_replica(layout_, crew_.thread), span_);
    if (layout_.is_padded()) body = {when(is_inside(layout_, loop_.vars), body, span_)};
    const MatrixMover matrices(loop_, layout_, crew_.thread, facts_);
    const int64_t matrix_group = matrix_group_size(matrices, body, count);
    group_ = {make_var("u"), matrix_group != 0 ? matrix_group : run_length(count)};
    const bool holds_fragments = crew_.lowering.plan.loops.contains(loop_.vars[0]) || !fragment_accesses(body).empty();
    const int64_t groups = count / group_.lanes;

    const auto lower_one = [&](const Var& index) {
      facts_.bind_range(index, integer(0), integer(groups));
      facts_.bind_range(group_.lane, integer(0), integer(group_.lanes));
      const Expr start = first + index * group_.lanes;
      HoistedBody parts{{}, body, {}};
      if (matrix_group != 0) {
        parts = hoist_accesses(function_, body, group_.lane, group_.lanes,
                               [&](const Expr& access, const Buffer& registers) {
                                 return matrices.move(access, registers, start, group_.lanes, span_);
                               });
      }
      append(parts.before, lower_group(in_register(parts.body, start + group_.lane), facts_));
      append(parts.before, parts.after);
      return parts.before;
    };
    if (holds_fragments || groups <= kMostUnrolledGroups)
      return {repeat("g", groups, LoopKind::Share, lower_one, span_)};
    // Left to itself, the CUDA compiler would unroll hundreds of groups. A few at a time keep enough loads in flight.
    const int64_t together = std::gcd(groups, 4);
    const auto lower_some = [&](const Var& round) {
      const Var index = make_var("g");
      const auto lower_next = [&](const Var& step) {
        Block one{make_stmt(Let{index, round * together + step}, span_)};
        append(one, lower_one(index));
        return one;
      };
      return Block{repeat("step", together, LoopKind::Unrolled, lower_next, span_)};
    };
    return {share({repeat("round", groups / together, LoopKind::Pipelined, lower_some, span_)}, span_)};
  }

 private:
  [[nodiscard]] int64_t run_length(int64_t count) const {
    if (layout_.registers.empty() || layout_.registers[0].stride != 1) return 1;
    return std::gcd(std::gcd(layout_.registers[0].extent, count), kLongestGroup);
  }

  [[nodiscard]] int64_t matrix_group_size(const MatrixMover& matrices, const Block& body, int64_t count) const {
    const Lowering& lowering = crew_.lowering;
    if (!lowering.device.has_mma() || lowering.plan.dealt_loops.contains(loop_.vars[0])) return 0;
    // All lanes must reach the instruction together, so only unconditional statements qualify.
    const BufferSet written = effects_of(body).writes;
    if (!lowering.device.is_hopper() && std::any_of(written.begin(), written.end(), [](const Buffer& buffer) {
          return buffer->scope == Scope::Shared;
        })) {
      return 0;
    }
    int64_t size = 0;
    for (const Stmt& stmt : body) {
      for_each_expr(stmt, [&](const Expr& whole) {
        visit(whole, [&](const Expr& expr) {
          if (size == 0 && expr->op == Op::Place && matrices.takes(expr))
            size = matrices.group_size(expr->buffer->dtype, count);
        });
      });
    }
    return size;
  }

  /// The body as this thread runs it for the iteration in register `reg`.
  [[nodiscard]] Block in_register(const Block& body, const Expr& reg) const {
    const Block local = rewrite_exprs(body, [&](const Expr& expr) {
      if (expr->op != Op::Place || expr->buffer->scope != Scope::Fragment) return expr;
      const Expr index = register_in_loop(loop_, layout_, reg, expr, crew_.layout_of(expr->buffer));
      return place(crew_.registers_of(expr->buffer), {index}, mask_of(expr));
    });
    return substitute(local, bind_vars(loop_.vars, element_at(layout_, crew_.thread, reg)));
  }

  /// The expression without the lane, if it is the same for the whole group; else null.
  [[nodiscard]] Expr common(const Expr& expr, const Facts& facts) const {
    if (any_of(expr, [](const Expr& inner) { return inner->op == Op::Extern; })) return {};
    const Expr simple = facts.simplify(expr);
    return uses(simple, group_.lane) ? Expr() : simple;
  }

  /// The statement run once around the group's iterations, or null if they differ in it.
  Stmt factored(const Stmt& stmt, const Facts& facts) {
    const auto* loop = as<For>(stmt);
    if (as<Let>(stmt) == nullptr && as<If>(stmt) == nullptr && (loop == nullptr || jumps_out(loop->body)))
      return nullptr;
    bool is_common = true;
    const Stmt head = map_exprs(stmt, [&](const Expr& expr) {
      const Expr simple = common(expr, facts);
      is_common &= static_cast<bool>(simple);
      return simple ? simple : expr;
    });
    if (!is_common) return nullptr;
    return map_blocks(head, [&](const Block& inner) { return lower_group(inner, facts.inside(head, inner)); });
  }

  Block lower_group(const Block& body, Facts facts) {
    Block result;
    Block pending;
    const auto flush = [&] { append(result, lower_lanes(std::exchange(pending, {}), facts)); };
    // Iterations are independent, so the group may finish one statement before it starts the next, until one defines
    // something that differs by lane.
    bool splits = splits_;
    for (const Stmt& stmt : body) {
      const Stmt once = splits ? factored(stmt, facts) : nullptr;
      if (once) {
        flush();
        result.push_back(once);
        facts.step_over(once);
      } else {
        pending.push_back(stmt);
        splits &= is_control(stmt) || defined_vars(stmt).empty();
      }
    }
    flush();
    return result;
  }

  Block lower_lanes(const Block& body, const Facts& facts) {
    if (body.empty()) return {};
    if (body.size() == 1 && crew_.lowering.plan.asynchronous_loops.contains(loop_.vars[0])) {
      if (std::optional<Block> move = asynchronous_move(crew_.lowering, body[0], group_, facts)) return *move;
    }
    if (HoistedBody runs = hoist_interleaved(crew_.lowering, body, group_, facts, span_); !runs.before.empty()) {
      append(runs.before, lower_lanes(runs.body, facts));
      append(runs.before, runs.after);
      return runs.before;
    }
    if (group_.lanes == 1)
      return {make_stmt(For{group_.lane, integer(0), integer(1), body, LoopKind::Unrolled}, span_)};
    const auto hoisted = [&](const Block& block) {
      return hoist_accesses(function_, block, group_.lane, group_.lanes,
                            [&](const Expr& access, const Buffer& registers) {
                              return vector_move(crew_.lowering, access, registers, group_, facts, span_);
                            });
    };
    HoistedBody parts = hoisted(body);
    if (const std::optional<Block> masked = with_guard_as_masks(body)) {
      HoistedBody wider = hoisted(*masked);
      if (wider.after.size() > parts.after.size()) parts = std::move(wider);
    }
    parts.before.push_back(
        make_stmt(For{group_.lane, integer(0), integer(group_.lanes), parts.body, LoopKind::Unrolled}, span_));
    append(parts.before, parts.after);
    return parts.before;
  }

  const Crew& crew_;
  const Function& function_;
  const Parallel& loop_;
  Span span_;
  const Layout& layout_;
  Facts facts_;
  Group group_;
  /// Iterations leave nothing in locals, so their statements may interleave.
  bool splits_ = false;
};

/// Iteration i, counted row-major, runs on thread `i % threads`. This takes any extents.
Block deal_iterations(const Crew& crew, const Stmt& stmt, const Facts& facts) {
  const Parallel& loop = *as<Parallel>(stmt);
  Block result;
  Facts known = facts;
  std::vector<Expr> extents;
  Expr total = integer(1, DType::I64);
  for (const Expr& extent : loop.extents) {
    extents.push_back(make_var("extent", extent->dtype));
    result.push_back(make_stmt(Let{extents.back(), maximum(extent, 0)}, stmt->span));
    known.step_over(result.back());
    total = total * extents.back();
  }
  const DType counter = known.proves(le(total, kMaxDimension)) && known.proves(le(0, total)) ? DType::I32 : DType::I64;
  total = cast(counter, total);
  const Var round = make_var("round", counter);
  const Expr number = round * crew.size + crew.thread;
  for (Expr& extent : extents) extent = cast(counter, extent);
  const std::vector<Expr> digits = digits_of(number, extents);
  Block body;
  for (size_t d = loop.vars.size(); d-- > 0;) {
    body.push_back(make_stmt(Let{loop.vars[d], cast(loop.vars[d]->dtype, digits[d])}, stmt->span));
  }
  append(body, loop.body);
  result.push_back(make_stmt(
      For{round, integer(0, counter), ceil_div(total, crew.size), {when(lt(number, total), body, stmt->span)}},
      stmt->span));
  return {share(result, stmt->span)};
}

/// The branch that is the loop's whole body, if it tests a fragment that has one element for many of a thread's
/// iterations, and that the loop leaves alone.
const If* coarse_guard(const Crew& crew, const Parallel& loop, const Layout& layout) {
  constexpr int64_t kFewestIterations = 16;
  const auto* branch = loop.body.size() == 1 ? as<If>(loop.body[0]) : nullptr;
  if (branch == nullptr || !branch->otherwise.empty() || layout.replicas() > 1) return nullptr;
  const Effects test = effects_of(branch->condition);
  const BufferSet written = effects_of(loop.body).writes;
  const bool is_coarse = std::ranges::all_of(test.reads, [&](const Buffer& buffer) {
    return buffer->scope == Scope::Fragment && !written.contains(buffer) &&
           kFewestIterations * count(crew.layout_of(buffer).registers) <= count(layout.registers);
  });
  return is_coarse && !test.reads.empty() && !test.observable ? branch : nullptr;
}

/// The assembler would predicate each iteration, which saves no time. One jump over all of them does.
Block skip_if_idle(const Crew& crew, const Stmt& stmt, const If& guard, const Layout& layout, const Facts& facts) {
  const auto iterations = [&](const Stmt& loop) {
    return lower_iterations(crew, loop, layout, integer(0), count(layout.registers), facts);
  };
  const Buffer flag = make_tile("has_work", DType::Bool, Scope::Local, {1}, stmt->span);
  const Expr has_work = element(flag, 0);
  Parallel probe = *as<Parallel>(stmt);
  probe.body = {store(has_work, binary(Op::BitOr, load(has_work), guard.condition), stmt->span)};
  Block result{allocate(flag), store(has_work, boolean(false), stmt->span)};
  append(result, iterations(make_stmt(probe, stmt->span)));
  result.push_back(when(load(has_work), iterations(stmt), stmt->span));
  return {share(result, stmt->span)};
}

/// The loads from global memory, other than those inside others, whose place stays the same along `row`.
void collect_lookups(const Expr& expr, const Var& row, std::vector<Expr>& lookups) {
  if (!expr->reads_memory || std::ranges::count(lookups, expr) != 0) return;
  if (expr->op == Op::Load && expr->args[0]->buffer->scope == Scope::Global && !uses(expr, row)) {
    lookups.push_back(expr);
    return;
  }
  for (const Expr& arg : expr->args) collect_lookups(arg, row, lookups);
}

/// The CUDA compiler moves no load past a cp.async, so each row of a gather would wait for its own index. Here a thread
/// first looks up all that it needs. Requires: the loop writes a tile that it does not read.
Block with_lookups_first(const Crew& crew, const Stmt& stmt, const Layout& layout, const Facts& facts) {
  constexpr int64_t kMostRegisters = 16;
  Parallel loop = *as<Parallel>(stmt);
  const auto is_let = [](const Stmt& inner) { return as<Let>(inner) != nullptr; };
  const auto* write = as<Store>(loop.body.back());
  const auto whole = [&](const Stmt& part, const Layout& spread) {
    return lower_iterations(crew, part, spread, integer(0), count(spread.registers), facts);
  };
  if (write == nullptr || !std::all_of(loop.body.begin(), loop.body.end() - 1, is_let) || layout.registers.empty() ||
      holds<Bind>(crew.lowering.kernel.body)) {
    return whole(stmt, layout);
  }
  const Expr value = spelled_out(loop, write->value);
  std::vector<Expr> lookups;
  collect_lookups(value, loop.vars[layout.registers[0].axis], lookups);
  Block result;
  Substitution found;
  for (const Expr& lookup : lookups) {
    const auto is_named = [&](const Stmt& inner) { return is_let(inner) && uses(lookup, as<Let>(inner)->var); };
    Shape shape = layout.shape;
    std::vector<Expr> at = loop.vars;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (uses(lookup, at[axis])) continue;
      shape[axis] = 1;
      at[axis] = integer(0);
    }
    const Buffer table = make_tile(lookup->args[0]->buffer->name + "_entries", lookup->dtype, Scope::Fragment, shape);
    const std::optional<Layout> held = fragment_layout_for(loop, layout, place(table, at));
    if (!held || count(held->registers) > kMostRegisters || std::ranges::any_of(loop.body, is_named) ||
        !is_in_reach(loop, layout, {place(table, at)}, *held, facts)) {
      continue;
    }
    crew.lowering.plan.fragments[table] = *held;
    // It may have stood under a condition that kept it inside its tensor.
    const Expr guarded = rewrite(lookup, [](const Expr& part) {
      const bool is_tensor = part->op == Op::Place && part->buffer->scope == Scope::Global;
      return is_tensor ? with_mask(part, in_bounds(part->buffer, indices_of(part))) : part;
    });
    const auto fetch = [&](const std::vector<Expr>& point) {
      return Block{store(place(table, point), substitute(guarded, bind_vars(loop.vars, point)), stmt->span)};
    };
    result.push_back(allocate(crew.registers_of(table)));
    append(result, whole(for_each_point(shape, fetch, stmt->span), *held));
    found[lookup] = load(place(table, at));
  }
  if (found.empty()) return whole(stmt, layout);
  const std::function<Expr(const Expr&)> replaced = [&](const Expr& expr) {
    if (found.contains(expr)) return found.at(expr);
    if (!expr->reads_memory) return expr;
    std::vector<Expr> args;
    std::ranges::transform(expr->args, std::back_inserter(args), replaced);
    return with_args(expr, std::move(args));
  };
  loop.body.back() = store(write->place, replaced(value), stmt->span);
  append(result, whole(make_stmt(loop, stmt->span), layout));
  return result;
}

Block lower_loop(const Crew& crew, const Stmt& stmt, const Facts& facts) {
  constexpr double kMostPoints = 1 << 30;
  const Parallel& loop = *as<Parallel>(stmt);
  const Plan& plan = crew.lowering.plan;
  const auto whole = [&](const Layout& layout) {
    return lower_iterations(crew, stmt, layout, integer(0), count(layout.registers), facts);
  };
  if (const auto flip = plan.partner_loops.find(loop.vars[0]); flip != plan.partner_loops.end())
    return lower_partner_loop(crew, stmt, flip->second);
  if (const auto known = plan.loops.find(loop.vars[0]); known != plan.loops.end()) {
    const Layout layout = known->second;
    if (const auto piece = plan.piece_loops.find(loop.vars[0]); piece != plan.piece_loops.end()) {
      const int64_t registers = count(layout.registers) / piece->second.count;
      return lower_iterations(crew, stmt, layout, piece->second.index * registers, registers, facts);
    }
    const If* guard = coarse_guard(crew, loop, layout);
    return guard != nullptr ? skip_if_idle(crew, stmt, *guard, layout, facts) : whole(layout);
  }
  const std::optional<Shape> shape = constant_shape(loop);
  if (!shape || plan.dealt_loops.contains(loop.vars[0]) ||
      std::accumulate(shape->begin(), shape->end(), 1.0, std::multiplies<>()) > kMostPoints) {
    return deal_iterations(crew, stmt, facts);
  }
  const Layout layout = coalesced_layout(loop, *shape, crew.size, narrowest_element(loop.body), facts);
  return plan.asynchronous_loops.contains(loop.vars[0]) ? with_lookups_first(crew, stmt, layout, facts) : whole(layout);
}

}  // namespace

Block lower_iterations(const Crew& crew, const Stmt& stmt, const Layout& layout, const Expr& first, int64_t count,
                       const Facts& facts) {
  return IterationLowering(crew, stmt, layout, facts).run(first, count);
}

Block lower_parallel(const Crew& crew, const Stmt& stmt, const Facts& facts) {
  Block result = lower_loop(crew, stmt, facts);
  Plan& plan = crew.lowering.plan;
  // An exchange of fragments through shared memory still needs its barrier.
  if (!plan.edge_loops.contains(as<Parallel>(stmt)->vars[0]) ||
      std::ranges::any_of(effects_of(stmt).touched(),
                          [](const Buffer& buffer) { return buffer->scope == Scope::Shared; })) {
    return result;
  }
  const Stmt edge = share(std::move(result), stmt->span);
  plan.edge_loops.insert(as<For>(edge)->var);
  return {edge};
}

}  // namespace tw::gpu
