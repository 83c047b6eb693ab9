#include "te/gradient/gradient.h"

#include <algorithm>
#include <map>

#include "analysis/sum.h"
#include "support/error.h"
#include "te/equations.h"
#include "te/gradient/derivatives.h"
#include "te/schedule/axes.h"

namespace tw::te {
namespace {

template <class Item>
std::vector<Item> followed_by(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Origin derived_from(const Tensor& tensor, const std::string& suffix) {
  return {tensor.name() + suffix, "", tensor.op->span};
}

Expr all_equal(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  Expr equal = boolean(true);
  for (size_t i = 0; i < a.size(); ++i) equal = both(equal, eq(a[i], b[i]));
  return equal;
}

Tensor identity_over(const Tensor& tensor) {
  const std::vector<Axis> rows = spatial_axes(tensor.shape());
  const std::vector<Axis> columns = spatial_axes(tensor.shape());
  const Expr element = cast(tensor.dtype(), all_equal(vars_of(rows), vars_of(columns)));
  return {make_compute(derived_from(tensor, ".identity"), {followed_by(rows, columns), {element}, {}})};
}

/// Whether the reducer always gives one of its operands, as a maximum does.
bool only_chooses(const Expr& result, const Reducer& reducer) {
  if (result->op != Op::Select && result->op != Op::Min && result->op != Op::Max) {
    return result == reducer.left[0] || result == reducer.right[0];
  }
  return only_chooses(result->args[result->args.size() - 2], reducer) && only_chooses(result->args.back(), reducer);
}

/// An index that no term has.
Expr nowhere(const Axis& axis) { return wide::constant(wide::highest(axis->var->dtype), axis->var->dtype); }

/// The same reduction, with further outputs for the indices of the first term that it chooses.
Compute with_positions(Compute compute) {
  Reduction& reduction = *compute.reduction;
  Reducer& reducer = reduction.reducer;
  const Expr chosen = reducer.results[0];
  const auto is_chosen = [&](const Expr& side) {
    return either(eq(side, chosen), both(make(Op::IsNan, {side}), make(Op::IsNan, {chosen})));
  };
  for (const Axis& axis : reduction.axes) {
    reducer.left.push_back(make_var("x", axis->var->dtype));
    reducer.right.push_back(make_var("y", axis->var->dtype));
    reducer.identities.push_back(nowhere(axis));
    if (!reduction.init.empty()) reduction.init.push_back(nowhere(axis));
    compute.values.push_back(axis->var);
  }
  Expr is_earlier = boolean(true);
  for (size_t i = reducer.left.size(); i-- > 1;) {
    is_earlier = either(lt(reducer.left[i], reducer.right[i]), both(eq(reducer.left[i], reducer.right[i]), is_earlier));
  }
  const Expr takes_left = both(is_chosen(reducer.left[0]), either(negation(is_chosen(reducer.right[0])), is_earlier));
  for (size_t i = 1; i < reducer.left.size(); ++i) {
    reducer.results.push_back(select(takes_left, reducer.left[i], reducer.right[i]));
  }
  return compute;
}

class Differentiator {
 public:
  Differentiator(const Tensor& output, const std::vector<Tensor>& inputs, const Tensor& head)
      : order_(in_order({output.op})),
        sizes_(facts_of_sizes(followed_by(order_, {head.op}))),
        leading_(spatial_axes({head.shape().begin(), head.shape().end() - std::ssize(output.shape())})),
        done_{{output.buffer(), head}} {
    for (const Tensor& input : inputs) varying_.insert(input.buffer());
    for (const Operation& op : order_) {
      if (!depends(op)) continue;
      for (const Tensor& tensor : outputs_of(op)) {
        if (is_float(tensor.dtype())) varying_.insert(tensor.buffer());
      }
    }
    for (size_t i = order_.size(); i-- > 0;) {
      if (depends(order_[i])) pass_back(order_[i]);
    }
  }

  /// Requires: all that read the tensor have passed their parts back.
  Tensor gradient_of(const Tensor& tensor) {
    if (const auto found = done_.find(tensor.buffer()); found != done_.end()) return found->second;
    const Parts& parts = parts_of(tensor);
    const Expr total = parts.total ? parts.total : real(0, tensor.dtype());
    if (parts.only_sum && parts.only_sum->dtype() == tensor.dtype()) return done_[tensor.buffer()] = *parts.only_sum;
    const Compute compute{followed_by(leading_, parts.axes), {cast(tensor.dtype(), total)}, {}};
    return done_[tensor.buffer()] = {make_compute(derived_from(tensor, ".grad"), compute)};
  }

 private:
  /// What has come back to a tensor so far.
  struct Parts {
    std::vector<Axis> axes;
    /// Over the leading axes and those. Null for nothing.
    Expr total;
    /// The stage that `total` reads, if it is no more than that.
    std::optional<Tensor> only_sum;
  };

  Parts& parts_of(const Tensor& tensor) {
    return parts_.try_emplace(tensor.buffer(), Parts{.axes = spatial_axes(tensor.shape())}).first->second;
  }

  [[nodiscard]] bool depends(const Operation& op) const {
    return std::ranges::any_of(op->inputs, [&](const Tensor& input) { return varying_.contains(input.buffer()); });
  }

  /// An element's gradient is the sum over the points of `axes` that read it.
  void gather(const Flow& flow, const std::vector<Axis>& axes) {
    const Expr& element = flow.load->args[0];
    const Tensor tensor = *tensor_of(element->buffer);
    Parts& parts = parts_of(tensor);
    const Solution solution = solve(axes, indices_of(element), parts.axes, sizes_);
    const std::vector<Axis> spatial = followed_by(leading_, parts.axes);
    Facts facts = sizes_;
    for (const Axis& axis : spatial) facts.bind_range(axis->var, axis->min, axis->extent);
    const Expr counts = facts.simplify(both(solution.exists, substitute(flow.condition, solution.values)));
    if (is_false(counts)) return;
    const Expr amount = substitute(flow.amount, solution.values);
    Expr part = select(counts, amount, real(0, amount->dtype));
    parts.only_sum.reset();
    if (!solution.free.empty()) {
      const Reduction sum{Reducer::of(Op::Add, amount->dtype), solution.free, counts, {}};
      const Tensor stage{make_compute(derived_from(tensor, ".grad.sum"), {spatial, {amount}, sum})};
      part = stage(vars_of(spatial));
      if (!parts.total) parts.only_sum = stage;
    }
    parts.total = parts.total ? parts.total + part : part;
  }

  void pass_back(const Operation& op) {
    // Null for an output that nothing comes back to.
    std::vector<Expr> amounts(op->outputs.size());
    const auto* compute = as<Compute>(op);
    for (const Tensor& tensor : outputs_of(op)) {
      if (!done_.contains(tensor.buffer()) && !parts_of(tensor).total) continue;
      if (compute == nullptr) refuse(op->span, "te.gradient cannot pass through '{}': it is no te.compute", op->name);
      amounts[tensor.index] = gradient_of(tensor)(vars_of(followed_by(leading_, compute->axes)));
    }
    if (std::ranges::count(amounts, Expr()) == std::ssize(amounts)) return;
    const auto pass = [&](const std::vector<Expr>& values, const std::vector<Axis>& axes, const Expr& condition) {
      ChainRule rule(varying_, op);
      for (size_t i = 0; i < amounts.size(); ++i) {
        if (amounts[i]) rule.add(values[i], amounts[i], condition);
      }
      for (const Flow& flow : rule.flows()) gather(flow, followed_by(compute->axes, axes));
    };
    if (compute->reduction) {
      pass_through_reduction(op, *compute, pass);
    } else {
      pass(compute->values, {}, boolean(true));
    }
  }

  /// Calls `pass(values, axes, condition)` for the terms, and then for what the reduction starts from.
  template <class Pass>
  void pass_through_reduction(const Operation& op, const Compute& compute, const Pass& pass) const {
    const Reduction& reduction = *compute.reduction;
    const Reducer& reducer = reduction.reducer;
    const ChainRule rule(varying_, op);
    if (std::ranges::any_of(followed_by(reducer.results, reducer.identities),
                            [&](const Expr& expr) { return rule.varies(expr); })) {
      refuse(op->span, "te.gradient cannot pass through '{}': its reducer itself reads an input", op->name);
    }
    const std::vector<Expr> own = vars_of(compute.axes);
    const auto elements = [&](const Compute& stage, const std::string& suffix, const std::vector<Expr>& at) {
      std::vector<Expr> values;
      for (const Tensor& tensor : outputs_of(make_compute(derived_from({op}, suffix), stage))) {
        values.push_back(tensor(at));
      }
      return values;
    };
    const bool has_init = !reduction.init.empty();
    if (reducer.plain_op() == Op::Add) {
      pass(compute.values, reduction.axes, reduction.where);
      if (has_init) pass(reduction.init, {}, boolean(true));
      return;
    }
    if (reducer.results.size() == 1 && only_chooses(reducer.results[0], reducer) && !reduction.axes.empty()) {
      std::vector<Expr> position = elements(with_positions(compute), ".chosen", own);
      position.erase(position.begin());
      pass(compute.values, reduction.axes, all_equal(position, vars_of(reduction.axes)));
      if (has_init) pass(reduction.init, {}, eq(position[0], nowhere(reduction.axes[0])));
      return;
    }
    // Any reduction is one term joined with the reduction of all the others.
    Compute others = compute;
    std::vector<Expr> left_out;
    std::vector<Expr> at = own;
    for (const Axis& axis : reduction.axes) {
      const std::vector<Expr> all = vars_of(followed_by(compute.axes, reduction.axes));
      const Expr extent = sizes_.simplify(axis->extent);
      if (uses_any(extent, all)) {
        refuse(op->span,
               "te.gradient cannot pass through '{}': only a sum, a maximum or a minimum may have an axis "
               "whose extent varies, as that of '{}' does",
               op->name, axis->var->name);
      }
      others.axes.push_back(make_axis(axis->var->name, integer(0), extent, AxisKind::Spatial));
      left_out.push_back(others.axes.back()->var);
      at.push_back(axis->var - axis->min);
    }
    others.reduction->where =
        both(negation(all_equal(left_out, {at.begin() + std::ssize(own), at.end()})), reduction.where);
    pass(reducer.join(compute.values, elements(others, ".others", at)), reduction.axes, reduction.where);
    if (!has_init) return;
    Compute terms = compute;
    terms.reduction->init.clear();
    pass(reducer.join(reduction.init, elements(terms, ".terms", own)), {}, boolean(true));
  }

  std::vector<Operation> order_;
  Facts sizes_;
  /// Of the head's dimensions before the output's.
  std::vector<Axis> leading_;
  std::map<Buffer, Tensor> done_;
  std::map<Buffer, Parts> parts_;
  std::set<Buffer> varying_;
};

}  // namespace

std::vector<Tensor> gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const std::optional<Tensor>& head) {
  for (const Tensor& tensor : followed_by(inputs, {output, head.value_or(output)})) {
    if (is_float(tensor.dtype())) continue;
    refuse(tensor.op->span, "te.gradient takes floats, but '{}' is {}", tensor.name(), name_of(tensor.dtype()));
  }
  const std::vector<Expr>& shape = output.shape();
  const auto is_same = [](const Expr& a, const Expr& b) { return Facts().proves(eq(a, b)); };
  if (head && (head->shape().size() < shape.size() ||
               !std::equal(shape.rbegin(), shape.rend(), head->shape().rbegin(), is_same))) {
    refuse(head->op->span, "the shape of the head '{}' must end with that of '{}'", head->name(), output.name());
  }
  Differentiator differentiator(output, inputs, head ? *head : identity_over(output));
  std::vector<Tensor> gradients(inputs.size());
  std::ranges::transform(inputs, gradients.begin(),
                         [&](const Tensor& input) { return differentiator.gradient_of(input); });
  return gradients;
}

}  // namespace tw::te
