#include "te/automatic/partition.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "analysis/facts.h"
#include "support/error.h"

namespace tw::te::automatic {
namespace {

/// No larger expression is inlined, so that none grows without bound and each operation takes a bounded time.
constexpr uint32_t kLargestInlined = 320;
/// What it costs to write an element and read it again, in the units of `cost_of`.
constexpr double kRoundTripCost = 16;
/// Tiles and vectors share a value among its readers, so it is hardly ever computed more often than this.
constexpr double kMostRepeats = 8;

Stage stage_of(const Operation& op) {
  std::vector<Buffer> outputs;
  for (const Tensor& tensor : outputs_of(op)) outputs.push_back(tensor.buffer());
  return make_stage({op->name, op->tag, op->span}, *as<Compute>(op), std::move(outputs));
}

/// Copies `source` to the first rows of `destination`.
Stage copy_stage(const Tensor& source, const Tensor& destination) {
  const std::vector<Axis> axes = spatial_axes(source.shape());
  return make_stage({destination.name(), {}, destination.op->span}, {axes, {source(vars_of(axes))}},
                    {destination.buffer()});
}

bool is_empty(const Stage& stage) { return estimated_count(stage.axes) == 0; }

class Partitioner {
 public:
  Partitioner(Function& function, const Hardware& hardware)
      : function_(function),
        hardware_(hardware),
        facts_(function, Kernel{.thread = make_var("thread")}),
        scalars_(function.symbols.begin(), function.symbols.end()) {
    for (const Parameter& parameter : function.parameters) {
      if (const auto* buffer = std::get_if<Buffer>(&parameter)) arguments_.insert(*buffer);
      if (const auto* scalar = std::get_if<Var>(&parameter)) scalars_.insert(*scalar);
    }
    in_memory_ = arguments_;
  }

  std::vector<Step> run(const std::vector<Operation>& order) {
    for (const Operation& op : order) survey(op);
    for (const Operation& op : order) {
      if (const auto* recurrence = as<Recurrence>(op)) add_recurrence(op, *recurrence);
      if (as<Compute>(op) == nullptr) continue;
      const Stage stage = expand(stage_of(op));
      if (std::ranges::any_of(op->inputs, [&](const Tensor& input) { return in_cell_.contains(input.op); })) {
        in_cell_.insert(op);
        add_to_cell(stage);
      } else {
        add(stage, true);
      }
    }
    for (Step& step : steps_) {
      if (auto* group = std::get_if<Group>(&step)) mark_stores(*group);
    }
    return std::move(steps_);
  }

 private:
  void survey(const Operation& op) {
    if (as<ExternCall>(op) != nullptr) {
      refuse(op->span, "'{}' is from te.extern, which has no automatic schedule; use te.create_schedule and build",
             op->name);
    }
    if (const auto* recurrence = as<Recurrence>(op)) {
      for (const Tensor& state : recurrence->state) in_cell_.insert(state.op);
    }
    if (as<Compute>(op) == nullptr) return;
    const Stage stage = stage_of(op);
    require_bound(stage);
    const double count = estimated_count(all_axes(stage));
    for (const Expr& element : places_read(stage))
      repeats_[element->buffer] += count / std::max(1.0, estimated_count(element->buffer->shape));
  }

  void require_bound(const Stage& stage) const {
    std::vector<Expr> exprs = exprs_of(stage);
    for (const Axis& axis : stage.axes) exprs.push_back(axis->extent);
    std::vector<Var> own = vars_of(all_axes(stage));
    if (stage.reduction) {
      for (const auto* side : {&stage.reduction->reducer.left, &stage.reduction->reducer.right})
        own.insert(own.end(), side->begin(), side->end());
    }
    for (const Expr& expr : exprs) {
      visit(expr, [&](const Expr& part) {
        if (part->op != Op::Var || scalars_.contains(part) || std::ranges::find(own, part) != own.end()) return;
        refuse(stage.span,
               "'{}' uses '{}', which is not one of its axes, nor an argument, nor in an argument's shape; reduce over "
               "it, or add it to the arguments",
               stage.name, part->name);
      });
    }
  }

  /// Puts inlined producers in the place of their loads.
  [[nodiscard]] Stage expand(const Stage& stage) const {
    const auto replace = [&](const Expr& part) {
      const auto found = part->op == Op::Load ? inlined_.find(part->args[0]->buffer) : inlined_.end();
      if (found == inlined_.end()) return part;
      const auto& [indices, value] = found->second;
      Substitution at;
      for (size_t d = 0; d < indices.size(); ++d) at[indices[d]] = cast(indices[d]->dtype, part->args[0]->args[d]);
      return substitute(value, at);
    };
    Stage expanded = map_exprs(stage, [&](const Expr& expr) { return rewrite(expr, replace); });
    if (is_empty(stage)) return expanded;
    // A reshape of a reshape is plain again only once it is simplified. What holds inside the reduction may not hold of
    // its start, since its range may be empty.
    Facts facts = facts_;
    for (const Axis& axis : is_constant(all_axes(stage)) ? all_axes(stage) : stage.axes)
      facts.bind_range(axis->var, axis->min, axis->extent);
    return map_exprs(expanded, [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& part) { return part->op == Op::Place ? facts.simplify(part) : part; });
    });
  }

  [[nodiscard]] bool is_worth_inlining(const Stage& stage) {
    if (stage.reduction) return false;
    for (size_t i = 0; i < stage.outputs.size(); ++i) {
      if (arguments_.contains(stage.outputs[i]) || stage.values[i]->size > kLargestInlined) return false;
      const double extra_runs = std::min(repeats_[stage.outputs[i]], kMostRepeats) - 1;
      if (extra_runs * static_cast<double>(cost_of(stage.values[i]) - 1) > kRoundTripCost) return false;
    }
    return true;
  }

  void inline_stage(const Stage& stage) {
    for (size_t i = 0; i < stage.outputs.size(); ++i) {
      const Buffer& output = stage.outputs[i];
      inlined_[output] = {stage.indices, is_empty(stage) ? constant({output->dtype, 0}) : stage.values[i]};
    }
  }

  /// An epilogue costs nothing, so joining a group comes before inlining. A mere view is better left to its readers.
  void add(const Stage& stage, bool may_split) {
    if (is_empty(stage)) return inline_stage(stage);
    const bool inlines = is_worth_inlining(stage);
    if (inlines && stage.values[0]->op == Op::Load) return inline_stage(stage);

    // Only in the kernel of its last producer, or a later one, are all its operands ready.
    std::optional<size_t> latest;
    for (const Expr& element : places_read(stage)) {
      if (const auto found = made_in_.find(element->buffer); found != made_in_.end())
        latest = std::max(latest.value_or(0), found->second);
    }
    if (latest && join(*latest, stage, !inlines)) return;
    if (inlines) return inline_stage(stage);
    if (!steps_.empty() && latest != steps_.size() - 1 && join(steps_.size() - 1, stage, false)) return;
    if (std::vector<Stage> split = may_split ? split_reduction(stage, hardware_) : std::vector<Stage>();
        !split.empty()) {
      split[0] = expand(split[0]);
      for (const Stage& part : split) add(part, false);
      return;
    }
    steps_.emplace_back(start_group(stage, hardware_));
    record(steps_.size() - 1, stage);
  }

  bool join(size_t step, const Stage& stage, bool may_permute) {
    auto* group = std::get_if<Group>(&steps_[step]);
    if (group == nullptr || !join_group(*group, stage, may_permute, hardware_)) return false;
    record(step, group->members.back().stage);
    return true;
  }

  void record(size_t step, const Stage& stage) {
    for (const Buffer& output : stage.outputs) made_in_[output] = step;
    for (const Expr& element : places_read(stage)) {
      const Buffer& buffer = element->buffer;
      if (!arguments_.contains(buffer) && !made_in_.contains(buffer)) {
        refuse(stage.span, "'{}' needs '{}', which is not among the arguments; add it to them", stage.name,
               buffer->name);
      }
      keep_in_memory(buffer);
    }
  }

  void keep_in_memory(const Buffer& buffer) {
    if (in_memory_.insert(buffer).second) function_.scratch.push_back(buffer);
  }

  void mark_stores(Group& group) const {
    for (Member& member : group.members) {
      for (size_t i = 0; i < member.stored.size(); ++i) member.stored[i] = in_memory_.contains(member.stage.outputs[i]);
    }
  }

  void add_to_cell(const Stage& stage) {
    if (is_empty(stage) || is_worth_inlining(stage)) return inline_stage(stage);
    for (const Buffer& output : stage.outputs) {
      if (arguments_.contains(output)) {
        refuse(stage.span, "'{}' reads the state of a scan, so it cannot be an argument; pass the scan's result",
               stage.name);
      }
      waiting_.emplace(output, stage);
    }
  }

  /// Appends the stage to the cell, after the stages of the cell that it reads.
  void gather(const Stage& stage, std::vector<Stage>& cell, std::set<Buffer>& gathered) const {
    for (const Expr& element : places_read(stage)) {
      const auto found = waiting_.find(element->buffer);
      if (found == waiting_.end()) continue;
      const Stage& producer = found->second;
      if (producer.indices.empty() || element->args[0] != stage.indices[0]) {
        refuse(stage.span, "in a scan, '{}' may read only the current row of '{}'; make that a state of the scan",
               stage.name, producer.name);
      }
      if (gathered.insert(producer.outputs[0]).second) gather(producer, cell, gathered);
    }
    cell.push_back(stage);
  }

  void add_recurrence(const Operation& op, const Recurrence& recurrence) {
    const std::vector<Tensor> results = outputs_of(op);
    std::vector<Stage> cell;
    std::set<Buffer> gathered;
    for (size_t i = 0; i < results.size(); ++i) {
      keep_in_memory(results[i].buffer());
      if (const Stage first_rows = expand(copy_stage(recurrence.init[i], results[i])); !is_empty(first_rows)) {
        steps_.emplace_back(start_group(first_rows, hardware_));
        record(steps_.size() - 1, first_rows);
      }
      if (const Stage row = expand(copy_stage(recurrence.update[i], results[i])); !is_empty(row))
        gather(row, cell, gathered);
    }
    for (const Tensor& result : results) made_in_[result.buffer()] = steps_.size();

    const auto read_results = [&](const Expr& part) {
      for (size_t i = 0; part->op == Op::Place && i < results.size(); ++i) {
        if (part->buffer == recurrence.state[i].buffer()) return place(results[i].buffer(), indices_of(part));
      }
      return part;
    };
    Sweep sweep{recurrence.axis};
    for (const Stage& stage : cell) {
      sweep.cell.push_back(
          start_group(map_exprs(stage, [&](const Expr& e) { return rewrite(e, read_results); }), hardware_));
      record(steps_.size(), sweep.cell.back().first());
    }
    for (Group& group : sweep.cell) mark_stores(group);
    steps_.emplace_back(std::move(sweep));
  }

  Function& function_;
  const Hardware& hardware_;
  Facts facts_;
  std::unordered_set<Var, ExprHash> scalars_;
  std::set<Buffer> arguments_;
  std::set<Buffer> in_memory_;
  /// How often each element is read.
  std::map<Buffer, double> repeats_;
  /// The indices, and the value at them.
  std::map<Buffer, std::pair<std::vector<Expr>, Expr>> inlined_;
  std::map<Buffer, size_t> made_in_;
  /// The states of scans and what depends on them, and those of their stages that are not inlined.
  std::set<Operation> in_cell_;
  std::map<Buffer, Stage> waiting_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> partition(Function& function, const std::vector<Operation>& outputs, const Hardware& hardware) {
  return Partitioner(function, hardware).run(in_order(outputs));
}

}  // namespace tw::te::automatic
