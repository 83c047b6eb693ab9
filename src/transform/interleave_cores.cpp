#include <algorithm>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/error.h"
#include "transform/merge_cores.h"

// Each core's program is cut at its waits into numbered steps, and a variable holds the step that it has got to:
//
//   while any core is unfinished:
//     moved = false
//     if cube_step == 0:                  moved = true; ...; cube_step = 1
//     if cube_step == 1 and flag is set:  moved = true; count it down; ...; cube_step = 2
//     the same for each vector core
//     assert moved
//
// What holds no wait stays whole inside a step. Tiles and values that outlive a step are declared before the loop.

namespace tw {
namespace {

constexpr int kFinishedStep = -1;

bool is_cross_wait(const Stmt& stmt) {
  return as<Signal>(stmt) != nullptr && as<Signal>(stmt)->kind == Signal::Kind::WaitCross;
}

/// What the cores' steps share. Core 0 is the cube core.
struct Schedule {
  int cores = 0;
  Span span;
  Block declarations;
  Block steps;
  Block deadlock_checks;
  Expr moved;
  /// The sets that are yet to be consumed, by receiver and sender.
  std::vector<std::vector<Buffer>> pending;

  Buffer zeros(const std::string& name, DType dtype, int64_t size) {
    Buffer buffer = make_tile(name, dtype, Scope::Local, {size}, span);
    declarations.push_back(make_stmt(Allocate{buffer}, span));
    for (int64_t k = 0; k < size; ++k) {
      declarations.push_back(make_stmt(Store{place(buffer, {integer(k)}), cast(dtype, integer(0))}, span));
    }
    return buffer;
  }

  Expr variable(const std::string& name, DType dtype) { return place(zeros(name, dtype, 1), {integer(0)}); }

  Expr count(int receiver, int sender, const Expr& id) {
    Buffer& counts = pending[receiver][sender];
    if (!counts) counts = zeros("pending_sets", DType::I32, kCrossFlags);
    return place(counts, {id});
  }
};

class StepCutter {
 public:
  StepCutter(Schedule& schedule, int core)
      : schedule_(schedule), core_(core), step_(schedule.variable("step", DType::I32)) {}

  /// Returns the condition that the core is unfinished.
  Expr run(const Block& program) {
    span_ = schedule_.span;
    begin(0);
    cut(program);
    end(integer(kFinishedStep));
    return ne(load(step_), kFinishedStep);
  }

 private:
  struct Exits {
    int next = 0;
    int after = 0;
  };

  void add(StmtKind kind) { open_.then.push_back(make_stmt(std::move(kind), span_)); }
  [[nodiscard]] Expr kept(const Expr& expr) const { return substitute(expr, kept_); }

  void begin(int step, const Expr& ready = boolean(true)) {
    open_ = If{both(eq(load(step_), step), ready), {}, {}};
    add(Store{schedule_.moved, boolean(true)});
  }

  void end(const Expr& next) {
    add(Store{step_, next});
    schedule_.steps.push_back(make_stmt(open_, span_));
  }

  void pass_to(int next, int following) {
    end(integer(next));
    begin(following);
  }

  /// Returns the place that holds `value` from here on.
  Expr keep(const std::string& name, const Expr& value) {
    Expr variable = schedule_.variable(name, value->dtype);
    add(Store{variable, value});
    return variable;
  }

  void cut(const Block& block) {
    for (const Stmt& stmt : block) {
      span_ = stmt->span;
      if (!any_of({stmt}, is_cross_wait) && !jumps_out({stmt})) {
        take_whole(stmt);
      } else if (const auto* signal = as<Signal>(stmt)) {
        wait(kept(signal->id));
      } else if (const auto* branch = as<If>(stmt)) {
        cut_branch(*branch);
      } else if (const auto* loop = as<For>(stmt)) {
        const Expr index = keep(loop->var->name, kept(loop->begin));
        const Expr last = keep("end", kept(loop->end));
        kept_[loop->var] = load(index);
        cut_loop(lt(load(index), load(last)), loop->body, index);
      } else if (const auto* repeat = as<While>(stmt)) {
        cut_loop(kept(repeat->condition), repeat->body, {});
      } else {
        pass_to(as<Break>(stmt) != nullptr ? loops_.back().after : loops_.back().next, ++steps_);
      }
    }
  }

  void take_whole(const Stmt& original) {
    const Block block = rewrite(substitute({original}, kept_), [&](const Stmt& stmt) -> std::optional<Block> {
      return as<Signal>(stmt) != nullptr ? std::optional(lower_set(stmt)) : std::nullopt;
    });
    if (as<Allocate>(original) != nullptr) {
      append(schedule_.declarations, block);
    } else if (const auto* bind = as<Bind>(original)) {
      declare_tensor(*bind, block.front());
    } else if (const auto* let = as<Let>(original)) {
      const Expr value = as<Let>(block.front())->value;
      kept_[let->var] = value->reads_memory ? load(keep(let->var->name, value)) : declare_value(let->var, value);
    } else {
      append(open_.then, block);
      const auto* atomic = as<Atomic>(original);
      if (atomic != nullptr && atomic->previous) kept_[atomic->previous] = load(keep("previous", atomic->previous));
    }
  }

  Expr declare_value(const Var& var, const Expr& value) {
    if (value->args.empty()) return value;
    for (const Stmt& earlier : schedule_.declarations) {
      if (const auto* let = as<Let>(earlier); let != nullptr && let->value == value) return let->var;
    }
    Var own = make_var(var->name, var->dtype);
    schedule_.declarations.push_back(make_stmt(Let{own, value}, span_));
    return own;
  }

  void declare_tensor(const Bind& bind, const Stmt& stmt) {
    const auto earlier = std::ranges::find_if(schedule_.declarations, [&](const Stmt& other) {
      return as<Bind>(other) != nullptr && as<Bind>(other)->buffer == bind.buffer;
    });
    const Bind& own = *as<Bind>(stmt);
    const Bind& first = earlier == schedule_.declarations.end() ? own : *as<Bind>(*earlier);
    if (!effects_of(stmt).reads.empty() || first.address != own.address || first.values != own.values) {
      refuse(span_, "on this target, a kernel with flags between cores must lay '{}' over the same memory throughout",
             bind.buffer->name);
    }
    if (&first == &own) schedule_.declarations.push_back(stmt);
  }

  void cut_branch(const If& branch) {
    const int then = ++steps_;
    const int otherwise = ++steps_;
    const int after = ++steps_;
    end(select(kept(branch.condition), integer(then), integer(otherwise)));
    begin(then);
    cut(branch.then);
    pass_to(after, otherwise);
    cut(branch.otherwise);
    pass_to(after, after);
  }

  /// `index` may be null.
  void cut_loop(const Expr& condition, const Block& body, const Expr& index) {
    const int first = ++steps_;
    const Exits exits{.next = ++steps_, .after = ++steps_};
    const Expr onward = select(condition, integer(first), integer(exits.after));
    end(onward);
    begin(first);
    loops_.push_back(exits);
    cut(body);
    loops_.pop_back();
    pass_to(exits.next, exits.next);
    if (index) add(Store{index, load(index) + 1});
    end(onward);
    begin(exits.after);
  }

  static Assert id_check(const Expr& id) {
    return {both(le(0, id), lt(id, kCrossFlags)),
            fmt::format("the id of a flag between cores must be from 0 to {}", kCrossFlags - 1)};
  }

  Block lower_set(const Stmt& stmt) {
    const Signal& signal = *as<Signal>(stmt);
    Block block = {make_stmt(id_check(signal.id), stmt->span)};
    const bool to_cube = core_ != 0 && signal.mode == 2;
    for (int receiver = to_cube ? 0 : 1; receiver < (to_cube ? 1 : schedule_.cores); ++receiver) {
      const Expr count = schedule_.count(receiver, core_, signal.id);
      const std::string message = fmt::format(
          "this flag is set again while {} sets await their waits, which is all that it can hold", kMaxPendingSets);
      block.push_back(make_stmt(Assert{lt(load(count), kMaxPendingSets), message}, stmt->span));
      block.push_back(make_stmt(Store{count, load(count) + 1}, stmt->span));
    }
    return block;
  }

  /// A wait takes one set from the cube core, or else one from each vector core.
  void wait(const Expr& given) {
    add(id_check(given));
    const Expr id = given->reads_memory ? load(keep("flag", given)) : given;
    Expr ready = boolean(true);
    Block consume;
    for (int sender = 1; sender < schedule_.cores; ++sender) {
      const Expr count = schedule_.count(core_, sender, id);
      ready = both(ready, lt(0, load(count)));
      consume.push_back(make_stmt(Store{count, load(count) - 1}, span_));
    }
    if (core_ != 0) {
      const Expr count = schedule_.count(core_, 0, id);
      ready = either(lt(0, load(count)), ready);
      consume = {make_stmt(If{lt(0, load(count)), {make_stmt(Store{count, load(count) - 1}, span_)}, consume}, span_)};
    }
    const int step = ++steps_;
    end(integer(step));
    begin(step, ready);
    append(open_.then, consume);
    const std::string message =
        fmt::format("deadlock: {} waits for a flag that {}", core_ == 0 ? "the cube core" : "a vector core",
                    core_ == 0 ? "not both vector cores will set" : "will not be set");
    schedule_.deadlock_checks.push_back(make_stmt(Assert{ne(load(step_), step), message}, span_));
  }

  Schedule& schedule_;
  int core_;
  Expr step_;
  int steps_ = 0;
  If open_;
  Span span_;
  Substitution kept_;
  std::vector<Exits> loops_;
};

void check_interleavable(const Kernel& kernel, const CoreAssignment& cores) {
  visit(kernel.body, [&](const Stmt& stmt) {
    if (const auto* signal = as<Signal>(stmt); signal != nullptr && signal->mode == 0) {
      refuse(stmt->span, "a flag of mode 0 joins different blocks, so on this target its wait must follow it at once");
    }
    if (as<GridBarrier>(stmt) != nullptr) {
      refuse(
          stmt->span,
          "this target cannot run a barrier for all blocks among other flags between cores; start a second T.Kernel");
    }
    const auto core = cores.core_of(stmt);
    if (!core || as<OnCore>(stmt) != nullptr) return;
    for (const Buffer& buffer : effects_of(stmt).touched()) {
      if (cores.home(buffer).value_or(*core) == *core) continue;
      refuse(stmt->span,
             "'{}' belongs to the other kind of core; a kernel that sets its own flags must pass data through global "
             "memory",
             buffer->name);
    }
  });
}

Block with_own_buffers(const Block& program) {
  Block result = program;
  visit(program, [&](const Stmt& stmt) {
    if (const auto* allocation = as<Allocate>(stmt)) {
      result = redirect(result, allocation->buffer, in_bank(allocation->buffer, allocation->buffer->bank));
    }
  });
  return result;
}

}  // namespace

Block cores_side_by_side(const Kernel& kernel, const CoreAssignment& cores) {
  check_interleavable(kernel, cores);
  Schedule schedule{.cores = 1 + (kernel.vector_core ? kVectorCores : 1), .span = kernel.span};
  schedule.pending.assign(schedule.cores, std::vector<Buffer>(schedule.cores));
  schedule.moved = schedule.variable("moved", DType::Bool);
  While rounds{boolean(false), {make_stmt(Store{schedule.moved, boolean(false)}, kernel.span)}};
  for (int core = 0; core < schedule.cores; ++core) {
    Block program = with_own_buffers(cores.program_of(core == 0 ? Core::Cube : Core::Vector));
    if (core != 0 && kernel.vector_core) program = substitute(program, {{kernel.vector_core, integer(core - 1)}});
    rounds.condition = either(rounds.condition, StepCutter(schedule, core).run(program));
  }
  append(rounds.body, schedule.steps);
  rounds.body.push_back(when(negation(load(schedule.moved)), schedule.deadlock_checks, kernel.span));
  schedule.declarations.push_back(make_stmt(std::move(rounds), kernel.span));
  return schedule.declarations;
}

}  // namespace tw
