// One CPU thread plays all the threads of a block.
//
// Whatever differs between threads is first made an expression of the thread index: a varying local gains a dimension
// for the thread, and a varying snapshot is stored in an array. So "varies" comes to mean "uses the thread index".
// Uniform statements then run once, and each run of varying ones becomes a parallel loop over the threads, cut where
// a thread might see another's writes:
//
//     S[t] = X[t]                 parallel t: S[t] = X[t]
//     S[t] = S[t + 1]     ==>     parallel t: saved[t] = S[t + 1]
//                                 parallel t: S[t] = saved[t]
//
// Control flow that diverges goes inside such a loop whole if it can. If it cannot, it stays outside, with a condition
// that says which threads are active. A block is entered only if some thread is.
// A thread's loop along a row, such as a wide load, becomes a second axis of a parallel loop of its own.

#include <algorithm>
#include <utility>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/wording.h"
#include "targets/cpu/hazards.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/passes.h"

namespace tw::cpu {
namespace {

constexpr int kWarp = 32;
/// A varying snapshot that reads no memory and is no larger than this is recomputed rather than stored.
constexpr uint32_t kLargestRecomputed = 32;

bool is_jump(const Stmt& stmt) { return as<Break>(stmt) != nullptr || as<Continue>(stmt) != nullptr; }
/// Whether the threads do it together.
bool is_collective(const Stmt& stmt) {
  return as<Parallel>(stmt) != nullptr || as<Barrier>(stmt) != nullptr || as<GridBarrier>(stmt) != nullptr ||
         as<Instruction>(stmt) != nullptr || has_region(stmt);
}

class ThreadLoops {
 public:
  ThreadLoops(const Kernel& kernel, const Job& job) : kernel_(kernel), job_(job), uniformity_(kernel) {}

  Block run() {
    const Block body = lower(expand_locals(), boolean(true));
    if (loops_made_ > 0) {
      job_.context.note(kernel_.span, "threads",
                        fmt::format("thread-level code runs as {} over {}", counted(loops_made_, "loop"),
                                    counted(kernel_.threads, "thread")));
    }
    Block result = arrays_;
    append(result, body);
    return result;
  }

 private:
  /// A block being built, and the varying statements at its end that are not in a loop yet.
  struct Output {
    Expr active;
    Footprint footprint;
    Block done;
    Block pending;
  };

  /// For a loop that threads leave at different times, the places of a thread's flags. Null for any other loop.
  struct Divergence {
    Expr in_loop;
    Expr in_iteration;
  };

  Block expand_locals() {
    BufferSet varying;
    const std::function<void(const Block&)> find = [&](const Block& block) {
      for (const Stmt& stmt : block) {
        const auto* allocation = as<Allocate>(stmt);
        if (allocation != nullptr && allocation->buffer->scope == Scope::Local &&
            !uniformity_.is_uniform(allocation->buffer)) {
          varying.insert(allocation->buffer);
        }
        if (as<Parallel>(stmt) == nullptr) for_each_block(stmt, find);
      }
    };
    find(kernel_.body);
    const Block body = move_to_shared(kernel_.body, varying, kernel_.thread, kernel_.threads);
    // Tiles are allocated up front, since one declared in a loop over threads must outlast an iteration.
    BufferSet hoisted;
    return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* allocation = as<Allocate>(stmt);
      if (allocation == nullptr || allocation->buffer->scope == Scope::Local) return std::nullopt;
      if (hoisted.insert(allocation->buffer).second) arrays_.push_back(stmt);
      return Block{};
    });
  }

  [[nodiscard]] bool varies(const Expr& expr) const {
    return any_of(expr, [&](const Expr& part) {
      if (part->op != Op::Place) return part == kernel_.thread;
      return std::any_of(binds_.begin(), binds_.end(),
                         [&](const Stmt& bind) { return as<Bind>(bind)->buffer == root(part->buffer); });
    });
  }

  /// Of the statement's own expressions.
  [[nodiscard]] bool varies(const Stmt& stmt) const {
    bool found = as<Atomic>(stmt) != nullptr || as<Print>(stmt) != nullptr;
    for_each_expr(stmt, [&](const Expr& expr) { found = found || varies(expr); });
    return found;
  }

  [[nodiscard]] Footprint footprint() const { return {job_.function, kernel_.thread, kernel_.threads}; }

  [[nodiscard]] bool is_separable(const Stmt& stmt) const {
    Footprint alone = footprint();
    alone.add(stmt);
    return alone.is_separable();
  }

  /// The place of a thread's element in a new array.
  Expr per_thread(const std::string& name, DType dtype) {
    const Buffer array = make_tile(name, dtype, Scope::Shared, {round_up(kernel_.threads, kWarp)});
    arrays_.push_back(make_stmt(Allocate{array}));
    return place(array, {kernel_.thread});
  }

  [[nodiscard]] Expr at(const Expr& expr, const Expr& thread) const {
    return substitute(expr, {{kernel_.thread, thread}});
  }

  /// The body as run by `thread`, which has its own tensors laid over addresses.
  [[nodiscard]] Block as_thread(const Block& body, const Expr& thread) const {
    Block result = binds_;
    append(result, body);
    if (!binds_.empty()) result = scoped(result);
    return substitute(result, {{kernel_.thread, thread}});
  }

  Stmt for_threads(const Expr& active, const Block& body) {
    ++loops_made_;
    return in_parallel("thread", kernel_.threads,
                       [&](const Expr& t) { return branch_on(at(active, t), as_thread(body, t)); });
  }

  [[nodiscard]] bool is_row(const Stmt& stmt) const {
    return binds_.empty() && runs_along_rows(job_.function, kernel_, stmt);
  }

  /// Whether there is a row inside, under no loop that threads leave at different times.
  [[nodiscard]] bool leads_to_row(const Stmt& stmt) const {
    if (is_row(stmt)) return true;
    const auto* loop = as<For>(stmt);
    if (loop != nullptr ? varies(stmt) || jumps_out(loop->body) : as<If>(stmt) == nullptr) return false;
    bool found = false;
    for_each_block(stmt, [&](const Block& block) {
      for (const Stmt& inner : block) found = found || leads_to_row(inner);
    });
    return found;
  }

  Stmt for_threads_and_row(const Expr& active, const For& row) {
    Parallel loop = *as<Parallel>(for_threads(active, row.body));
    loop.vars.push_back(row.var);
    loop.extents.push_back(row.end);
    return make_stmt(loop);
  }

  void flush(Output& out) {
    if (!out.pending.empty()) out.done.push_back(for_threads(out.active, std::exchange(out.pending, {})));
    out.footprint = footprint();
  }

  void add_once(Output& out, const Block& block) {
    flush(out);
    append(out.done, block);
  }

  void add_for_each_thread(Output& out, const Stmt& stmt) {
    out.footprint.add(stmt);
    if (!out.footprint.is_separable()) {
      flush(out);
      out.footprint.add(stmt);
    }
    out.pending.push_back(stmt);
  }

  /// An expression that keeps the present value, in active threads.
  Expr snapshot(Output& out, const std::string& name, const Expr& value) {
    if (!value->reads_memory && value->size <= kLargestRecomputed) return value;
    if (!varies(value)) {
      const Var var = make_var(name, value->dtype);
      if (value->reads_memory) flush(out);
      out.done.push_back(make_stmt(Let{var, value}));
      return var;
    }
    const Expr slot = per_thread(name, value->dtype);
    add_for_each_thread(out, assign(slot, value));
    return load(slot);
  }

  /// The lowest active thread, or the number of threads if there is none.
  Expr first_active(Output& out, const Expr& active) {
    if (is_true(active)) return integer(0);
    const Buffer found = make_tile("first_active", DType::I32, Scope::Local, {1});
    const Expr slot = place(found, {integer(0)});
    const Var t = make_var("thread");
    const Block search = branch_on(at(active, t), {assign(slot, t), make_stmt(Break{})});
    add_once(out, {make_stmt(Allocate{found}), assign(slot, integer(kernel_.threads)),
                   make_stmt(For{t, integer(0), integer(kernel_.threads), search})});
    return load(slot);
  }

  Expr any_active(Output& out, const Expr& active) { return lt(first_active(out, active), kernel_.threads); }

  void add_if_any(Output& out, const Expr& active, const Block& block) {
    if (block.empty()) return;
    const Expr any = any_active(out, active);
    add_once(out, branch_on(any, lower(block, active)));
  }

  Block lower(const Block& block, const Expr& active) {
    Output out{active, footprint()};
    const size_t outer_binds = binds_.size();
    auto next = block.begin();
    while (next != block.end()) {
      const Stmt& stmt = *next++;
      lower(out, stmt);
      if (!loops_.empty() && loops_.back().in_loop && jumps_out({stmt})) {
        add_if_any(out, active, Block(next, block.end()));
        break;
      }
    }
    flush(out);
    binds_.resize(outer_binds);
    for (const Stmt& stmt : block) {
      for (const Var& var : defined_vars(stmt)) values_.erase(var);
    }
    return out.done;
  }

  void lower(Output& out, const Stmt& original) {
    const Stmt stmt = map_exprs(original, [&](const Expr& expr) { return substitute(expr, values_); });
    if (const auto* let = as<Let>(stmt)) {
      values_[let->var] = snapshot(out, let->var->name, let->value);
    } else if (as<Allocate>(stmt) != nullptr) {
      out.done.push_back(stmt);
    } else if (as<Barrier>(stmt) != nullptr) {
      flush(out);
    } else if (const auto* instruction = as<Instruction>(stmt)) {
      lower_shuffle(out, *instruction);
    } else if (as<Parallel>(stmt) != nullptr) {
      lower_parallel(out, substitute(Block{original}, values_).front());
    } else if (as<If>(stmt) != nullptr || is_loop(stmt)) {
      lower_control(out, original, stmt);
    } else if (is_jump(stmt) && loops_.back().in_loop) {
      if (as<Break>(stmt) != nullptr) add_for_each_thread(out, assign(loops_.back().in_loop, boolean(false)));
      add_for_each_thread(out, assign(loops_.back().in_iteration, boolean(false)));
    } else if (!varies(stmt)) {
      add_once(out, {stmt});
    } else if (is_collective(stmt)) {
      const Expr thread = first_active(out, out.active);
      add_once(out, as_thread({stmt}, thread));
    } else {
      lower_varying(out, stmt);
    }
  }

  void lower_varying(Output& out, Stmt stmt) {
    const auto saved = [&](const Expr& expr) { return snapshot(out, "saved", expr); };
    if (as<Bind>(stmt) != nullptr) {
      stmt = map_exprs(stmt, saved);
      flush(out);
      const Bind& bind = *as<Bind>(stmt);
      for (size_t i = 0; i < bind.sizes.size(); ++i) values_[bind.sizes[i]] = bind.values[i];
      binds_.push_back(stmt);
      return;
    }
    if (!is_separable(stmt)) {
      // Every thread reads before any writes. A masked-off access evaluates nothing else.
      const Expr target = as<Store>(stmt) != nullptr ? as<Store>(stmt)->place : as<Atomic>(stmt)->place;
      const Expr mask = saved(mask_of(target));
      const auto operand = [&](const Expr& expr) {
        return expr->reads_memory ? saved(select(mask, expr, integer(0, expr->dtype))) : expr;
      };
      std::vector<Expr> indices = indices_of(target);
      for (Expr& index : indices) index = operand(index);
      stmt = map_exprs(stmt, [&](const Expr& expr) {
        return expr == target ? place(target->buffer, indices, mask) : operand(expr);
      });
    }
    add_for_each_thread(out, stmt);
    if (const auto* atomic = as<Atomic>(stmt); atomic != nullptr && atomic->previous) {
      const Expr slot = per_thread(atomic->previous->name, atomic->previous->dtype);
      out.pending.push_back(assign(slot, atomic->previous));
      out.footprint.add(out.pending.back());
      values_[atomic->previous] = load(slot);
    }
  }

  void lower_shuffle(Output& out, const Instruction& instruction) {
    flush(out);
    if (!instruction.result) return;
    const Expr sent = per_thread("sent", instruction.result->dtype);
    add_for_each_thread(out, assign(sent, instruction.args[0]));
    const Expr& t = kernel_.thread;
    const Expr lane = binary(Op::BitAnd, cast(DType::I32, instruction.args[1]), kWarp - 1);
    const Expr source = instruction.opcode == Opcode::ShuffleXor ? t ^ lane : t - t % kWarp + lane;
    values_[instruction.result] = snapshot(out, instruction.result->name, load(at(sent, source)));
  }

  void lower_parallel(Output& out, const Stmt& stmt) {
    Parallel loop = *as<Parallel>(stmt);
    for (Expr& extent : loop.extents) {
      if (varies(extent)) extent = at(extent, first_active(out, out.active));
      extent = snapshot(out, "extent", extent);
    }
    bool observes_threads = false;
    visit(loop.body, [&](const Stmt& inner) {
      for_each_expr(inner, [&](const Expr& expr) { observes_threads = observes_threads || varies(expr); });
    });
    if (!observes_threads) return add_once(out, {make_stmt(loop, stmt->span)});
    job_.context.note(stmt->span, "threads",
                      "this loop uses per-thread values, so its iterations are dealt to threads in turn");
    add_once(out, deal(loop, out.active));
  }

  /// Iteration i, in row-major order, goes to the active thread whose rank is i modulo their number.
  Block deal(const Parallel& loop, const Expr& active) {
    Expr total = integer(1, DType::I64);
    for (const Expr& extent : loop.extents) total = total * maximum(extent, 0);
    if (as_int(total).value_or(INT64_MAX) <= kMaxDimension) total = cast(DType::I32, total);
    const auto iteration = [&](Expr number, const Expr& thread) {
      Substitution point;
      for (size_t i = loop.vars.size(); i-- > 0;) {
        point[loop.vars[i]] = cast(loop.vars[i]->dtype, i == 0 ? number : number % loop.extents[i]);
        number = number / loop.extents[i];
      }
      return as_thread(substitute(loop.body, point), thread);
    };
    if (is_true(active)) {
      return repeat("round", ceil_div(total, kernel_.threads), [&](const Expr& round) {
        return Block{in_parallel("thread", kernel_.threads, [&](const Expr& t) {
          return branch_on(lt(round * kernel_.threads + t, total), iteration(round * kernel_.threads + t, t));
        })};
      });
    }
    const Expr ranked = per_thread("ranked", DType::I32);
    const Buffer counter = make_tile("active_threads", DType::I32, Scope::Local, {1});
    const Expr count = place(counter, {integer(0)});
    Block result = {make_stmt(Allocate{counter}), assign(count, integer(0))};
    append(result, repeat("thread", integer(kernel_.threads), [&](const Expr& t) {
             return branch_on(at(active, t), {assign(at(ranked, load(count)), t), assign(count, load(count) + 1)});
           }));
    append(result,
           repeat("iteration", total, [&](const Expr& i) { return iteration(i, load(at(ranked, i % load(count)))); }));
    return result;
  }

  /// `stmt` is `original` with snapshots put into its own expressions.
  void lower_control(Output& out, const Stmt& original, const Stmt& stmt) {
    const Block whole = substitute(Block{original}, values_);
    if (!jumps_out({stmt}) && !any_of(whole, is_collective)) {
      if (!any_of(whole, [&](const Stmt& inner) { return varies(inner); })) return add_once(out, whole);
      if (is_row(whole.front())) return add_once(out, {for_threads_and_row(out.active, *as<For>(whole.front()))});
      if (is_separable(whole.front()) && !leads_to_row(whole.front())) return add_for_each_thread(out, whole.front());
    }
    if (const auto* branch = as<If>(stmt); branch != nullptr && varies(branch->condition)) {
      const Expr taken = snapshot(out, "taken", branch->condition);
      add_if_any(out, both(out.active, taken), branch->then);
      add_if_any(out, both(out.active, negation(taken)), branch->otherwise);
    } else if (is_loop(stmt) && (varies(stmt) || !uniformity_.has_uniform_control(original))) {
      lower_divergent_loop(out, stmt);
    } else {
      if (is_loop(stmt)) loops_.emplace_back();
      add_once(out, {map_blocks(stmt, [&](const Block& block) { return lower(block, out.active); })});
      if (is_loop(stmt)) loops_.pop_back();
    }
  }

  /// All threads take their nth iteration together, until none is left in the loop.
  void lower_divergent_loop(Output& out, const Stmt& stmt) {
    const Divergence flags{per_thread("in_loop", DType::Bool), per_thread("in_iteration", DType::Bool)};
    const auto* counted = as<For>(stmt);
    const DType dtype = counted != nullptr ? counted->var->dtype : DType::I64;
    const Buffer counter = make_tile("step", dtype, Scope::Local, {1});
    const Expr steps = place(counter, {integer(0)});
    const Var step = make_var("step", dtype);
    Expr condition;
    if (counted != nullptr) {
      const Expr index = snapshot(out, "begin", counted->begin) + step;
      condition = lt(index, snapshot(out, "end", counted->end));
      values_[counted->var] = index;
    } else {
      condition = as<While>(stmt)->condition;
    }
    add_for_each_thread(out, assign(flags.in_loop, boolean(true)));

    Output inner{out.active, footprint(), {make_stmt(Let{step, load(steps)}), assign(steps, step + 1)}};
    add_for_each_thread(inner, assign(flags.in_loop, both(load(flags.in_loop), condition)));
    add_for_each_thread(inner, assign(flags.in_iteration, load(flags.in_loop)));
    const Expr active = both(out.active, load(flags.in_iteration));
    const Expr any = any_active(inner, active);
    add_once(inner, branch_on(negation(any), {make_stmt(Break{})}));
    loops_.push_back(flags);
    add_once(inner, lower(counted != nullptr ? counted->body : as<While>(stmt)->body, active));
    loops_.pop_back();
    add_once(out, {make_stmt(Allocate{counter}), assign(steps, integer(0, dtype)),
                   make_stmt(While{boolean(true), inner.done}, stmt->span)});
  }

  const Kernel& kernel_;
  const Job& job_;
  Uniformity uniformity_;
  /// What stands for each snapshot in scope.
  Substitution values_;
  /// The varying `Bind` statements in scope, which each loop over threads repeats.
  Block binds_;
  std::vector<Divergence> loops_;
  /// Allocations for the start of the kernel.
  Block arrays_;
  int loops_made_ = 0;
};

}  // namespace

Kernel loop_over_threads(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = ThreadLoops(kernel, job).run();
  result.threads = 1;
  return result;
}

}  // namespace tw::cpu
