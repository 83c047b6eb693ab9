#include "te/tensor.h"

#include <algorithm>
#include <set>

#include "frontend/limits.h"
#include "ir/printer.h"
#include "ir/stmt.h"
#include "ir/walk.h"
#include "support/error.h"
#include "support/wording.h"

namespace tw::te {
namespace {

/// A tensor's buffer shares its operation's count of owners, and so this deleter, which leads back to the operation.
struct Owner {
  const OperationNode* op;
  void operator()(const OperationNode* node) const { delete node; }
};

void check_shape(const Origin& origin, const std::vector<Expr>& shape) {
  if (std::ssize(shape) > frontend::kMaxRank) {
    refuse(origin.span, "'{}' has {} dimensions, but the limit is {}", origin.name, shape.size(), frontend::kMaxRank);
  }
  for (const Expr& size : shape) {
    if (size && is_integer(size->dtype) && !size->reads_memory && as_int(size).value_or(0) >= 0) continue;
    refuse(origin.span, "each size of '{}' must be an integer of at least 0 that reads no tensor, but one is `{}`",
           origin.name, size ? to_string(size) : "unknown");
  }
}

void add_new(std::vector<Tensor>& tensors, const Tensor& tensor) {
  if (std::ranges::find(tensors, tensor) == tensors.end()) tensors.push_back(tensor);
}

Operation finish(const Origin& origin, decltype(OperationNode::kind) kind, const std::vector<TensorType>& outputs,
                 const std::vector<Tensor>& inputs) {
  auto node = std::make_unique<OperationNode>(OperationNode{origin.name, origin.tag, origin.span, std::move(kind)});
  if (outputs.empty()) refuse(origin.span, "'{}' has no output", origin.name);
  for (const TensorType& type : outputs) {
    check_shape(origin, type.shape);
    const std::string name =
        outputs.size() == 1 ? origin.name : fmt::format("{}.v{}", origin.name, node->outputs.size());
    node->outputs.push_back(*make_buffer(name, type.dtype, Scope::Global, type.shape, origin.span));
  }
  for (const Tensor& input : inputs) {
    add_new(node->inputs, input);
    node->chain = std::max(node->chain, input.op->chain + 1);
  }
  if (node->chain > kMaxChain) {
    refuse(origin.span, "'{}' ends a chain of more than {} operations, which is the limit; build it in parts",
           origin.name, kMaxChain);
  }
  const Owner owner{node.get()};
  return {node.release(), owner};
}

void check_reduction(const Origin& origin, const std::vector<Expr>& terms, const Reduction& reduction) {
  const Reducer& reducer = reduction.reducer;
  for (const auto* values : {&reducer.left, &reducer.right, &reducer.results, &reducer.identities, &reduction.init}) {
    if (values == &reduction.init && values->empty()) continue;
    if (std::ranges::equal(
            *values, terms, {}, [](const Expr& e) { return e->dtype; }, [](const Expr& e) { return e->dtype; }))
      continue;
    refuse(origin.span,
           "the reducer of '{}' must take and give one value of each term's type, and start from such values",
           origin.name);
  }
  std::set<Axis> seen;
  for (const Axis& axis : reduction.axes) {
    if (axis->kind != AxisKind::Reduction) {
      refuse(origin.span, "'{}' reduces over '{}', which is not from te.reduce_axis", origin.name, axis->var->name);
    }
    if (!seen.insert(axis).second) refuse(origin.span, "'{}' reduces over '{}' twice", origin.name, axis->var->name);
  }
  if (reduction.where->dtype != DType::Bool) refuse(origin.span, "`where` of '{}' must be a condition", origin.name);
}

}  // namespace

Axis make_axis(std::string name, const Expr& min, const Expr& extent, AxisKind kind, std::string thread_tag) {
  AxisNode axis{.kind = kind, .thread_tag = std::move(thread_tag)};
  DType dtype = DType::I32;
  if (extent) {
    if (!is_integer(min->dtype) || !is_integer(extent->dtype)) refuse({}, "the bounds of '{}' must be integers", name);
    if (bits(min->dtype) == 64 || bits(extent->dtype) == 64) dtype = DType::I64;
    axis.min = cast(dtype, min);
    axis.extent = cast(dtype, extent);
  }
  axis.var = make_var(std::move(name), dtype);
  return std::make_shared<AxisNode>(std::move(axis));
}

Axis reduce_axis(const Expr& extent, std::string name) {
  return make_axis(std::move(name), integer(0), extent, AxisKind::Reduction);
}

std::vector<Axis> spatial_axes(const std::vector<Expr>& shape) {
  std::vector<Axis> axes(shape.size());
  for (size_t d = 0; d < shape.size(); ++d)
    axes[d] = make_axis(fmt::format("i{}", d), integer(0), shape[d], AxisKind::Spatial);
  return axes;
}

std::vector<Expr> vars_of(const std::vector<Axis>& axes) {
  std::vector<Expr> vars(axes.size());
  std::ranges::transform(axes, vars.begin(), &AxisNode::var);
  return vars;
}

Buffer Tensor::buffer() const { return {op, &op->outputs[index]}; }
const std::string& Tensor::name() const { return op->outputs[index].name; }
DType Tensor::dtype() const { return op->outputs[index].dtype; }
const std::vector<Expr>& Tensor::shape() const { return op->outputs[index].shape; }

Expr Tensor::operator()(std::vector<Expr> indices) const {
  if (indices.size() != shape().size()) {
    refuse({}, "'{}' has {}, but is given {}", name(), counted(std::ssize(shape()), "dimension"),
           counted(std::ssize(indices), "index", "indices"));
  }
  for (Expr& at : indices) {
    if (is_float(at->dtype)) {
      refuse({}, "an index of '{}' must be an integer, but `{}` is {}", name(), to_string(at), name_of(at->dtype));
    }
    at = cast(at->dtype == DType::U32 || bits(at->dtype) == 64 ? DType::I64 : DType::I32, at);
  }
  return load(place(buffer(), std::move(indices)));
}

std::optional<Tensor> tensor_of(const Buffer& buffer) {
  const Owner* owner = std::get_deleter<Owner>(buffer);
  if (owner == nullptr) return std::nullopt;
  return Tensor{{buffer, owner->op}, static_cast<size_t>(buffer.get() - owner->op->outputs.data())};
}

std::vector<Tensor> tensors_read(const std::vector<Expr>& exprs) {
  std::vector<Tensor> tensors;
  for (const Expr& top : exprs) {
    visit(top, [&](const Expr& expr) {
      if (expr->op != Op::Place) return;
      const std::optional<Tensor> tensor = tensor_of(expr->buffer);
      if (!tensor)
        refuse({}, "'{}' belongs to a tile program, so a tensor expression cannot read it", expr->buffer->name);
      add_new(tensors, *tensor);
    });
  }
  return tensors;
}

Reducer Reducer::of(const Combiner& combiner, DType dtype) {
  const Var x = make_var("x", dtype);
  const Var y = make_var("y", dtype);
  return {{x}, {y}, {combiner.join(x, y)}, {combiner.identity(dtype)}};
}

std::vector<Expr> Reducer::join(const std::vector<Expr>& a, const std::vector<Expr>& b) const {
  Substitution values;
  for (size_t i = 0; i < left.size(); ++i) {
    values[left[i]] = a[i];
    values[right[i]] = b[i];
  }
  std::vector<Expr> joined = results;
  for (Expr& result : joined) result = substitute(result, values);
  return joined;
}

std::optional<Op> Reducer::plain_op() const {
  if (results.size() != 1) return std::nullopt;
  const Expr& result = results[0];
  const bool is_plain = (result->op == Op::Add || result->op == Op::Min || result->op == Op::Max) &&
                        std::ranges::is_permutation(result->args, std::vector{left[0], right[0]});
  return is_plain ? std::optional(result->op) : std::nullopt;
}

Tensor placeholder(const Origin& origin, const TensorType& type) { return {finish(origin, Placeholder{}, {type}, {})}; }

Operation make_compute(const Origin& origin, Compute compute) {
  std::vector<Expr> shape(compute.axes.size());
  std::ranges::transform(compute.axes, shape.begin(), &AxisNode::extent);
  std::vector<TensorType> outputs(compute.values.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = {shape, compute.values[i]->dtype};
  std::vector<Expr> parts = compute.values;
  if (const std::optional<Reduction>& reduction = compute.reduction) {
    check_reduction(origin, compute.values, *reduction);
    parts.push_back(reduction->where);
    for (const auto* more : {&reduction->init, &reduction->reducer.results, &reduction->reducer.identities})
      parts.insert(parts.end(), more->begin(), more->end());
    for (const Axis& axis : reduction->axes) parts.insert(parts.end(), {axis->min, axis->extent});
  }
  return finish(origin, std::move(compute), outputs, tensors_read(parts));
}

Operation make_recurrence(const Origin& origin, std::vector<Tensor> init, std::vector<Tensor> update,
                          std::vector<Tensor> state) {
  if (state.empty() || init.size() != state.size() || update.size() != state.size()) {
    refuse(origin.span, "the scan '{}' needs an init, an update and a state for each output, but has {}, {} and {}",
           origin.name, init.size(), update.size(), state.size());
  }
  std::vector<TensorType> outputs;
  for (size_t i = 0; i < state.size(); ++i) {
    const auto matches = [&](const Tensor& part, const Tensor& first) {
      const std::vector<Expr>& shape = state[i].shape();
      return !shape.empty() && part.dtype() == state[i].dtype() && part.shape().size() == shape.size() &&
             part.shape()[0] == first.shape()[0] &&
             std::equal(shape.begin() + 1, shape.end(), part.shape().begin() + 1);
    };
    if (as<Placeholder>(state[i].op) == nullptr || !matches(init[i], init[0]) || !matches(update[i], state[0]) ||
        !matches(state[i], state[0])) {
      refuse(
          origin.span,
          "in the scan '{}', the state '{}' must be a placeholder with the type and shape of '{}', and of '{}' but for "
          "its rows; all outputs need the same rows",
          origin.name, state[i].name(), update[i].name(), init[i].name());
    }
    outputs.push_back({state[i].shape(), state[i].dtype()});
  }
  const Expr first = init[0].shape()[0];
  std::vector<Tensor> inputs = init;
  inputs.insert(inputs.end(), update.begin(), update.end());
  const Axis axis = make_axis(origin.name + ".idx", first, state[0].shape()[0] - first, AxisKind::Scan);
  return finish(origin, Recurrence{axis, std::move(init), std::move(update), std::move(state)}, outputs, inputs);
}

Operation make_extern_call(const Origin& origin, ExternCall call, const std::vector<TensorType>& outputs) {
  std::vector<Tensor> inputs;
  for (const ExternCall::Argument& argument : call.arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument)) inputs.push_back(*tensor);
    if (const auto* value = std::get_if<Expr>(&argument); value != nullptr && (*value)->reads_memory) {
      refuse(origin.span, "'{}' passes an element of a tensor to '{}'; pass the whole tensor", origin.name,
             call.function);
    }
  }
  return finish(origin, std::move(call), outputs, inputs);
}

std::vector<Tensor> outputs_of(const Operation& op) {
  std::vector<Tensor> tensors(op->outputs.size());
  for (size_t index = 0; index < tensors.size(); ++index) tensors[index] = {op, index};
  return tensors;
}

std::vector<Operation> in_order(const std::vector<Operation>& outputs) {
  std::vector<Operation> order;
  std::set<Operation> seen;
  const std::function<void(const Operation&)> add = [&](const Operation& op) {
    if (!seen.insert(op).second) return;
    for (const Tensor& input : op->inputs) add(input.op);
    order.push_back(op);
  };
  std::ranges::for_each(outputs, add);
  return order;
}

}  // namespace tw::te
