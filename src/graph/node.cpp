#include "graph/node.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/operators.h"
#include "support/error.h"
#include "support/join.h"

namespace tw::graph {

Node::~Node() {
  // Takes over the inputs of each node that is about to go, so that no destructor runs inside another.
  while (!inputs.empty()) {
    const Value input = std::move(inputs.back());
    inputs.pop_back();
    if (input.use_count() != 1) continue;
    for (Value& next : input->inputs) inputs.push_back(std::move(next));
    input->inputs.clear();
  }
}

const Type& Node::type() const {
  if (!known_type) refuse({}, "the shape of '{}' is not known, and its use does not imply one; give it a shape", name);
  return *known_type;
}

Value variable(std::string name, std::optional<Type> type) {
  if (type && std::ranges::any_of(type->shape, [](int64_t size) { return size < 0; })) {
    refuse({}, "the sizes of '{}' must not be negative, but are {}", name, runtime::describe(type->shape));
  }
  Value node = std::make_shared<Node>();
  node->name = std::move(name);
  node->known_type = std::move(type);
  return node;
}

Value constant(te::Array data) {
  if (data.device.device_type != kDLCPU) throw ArgumentError("a graph's constant must be on the CPU");
  Value node = std::make_shared<Node>();
  node->known_type = {data.shape, data.dtype};
  node->data = std::move(data);
  return node;
}

Value call(const std::string& op, Values inputs, Attributes attributes) {
  Value node = std::make_shared<Node>();
  node->op = &operator_named(op);
  node->inputs = std::move(inputs);
  node->attributes = std::move(attributes);
  node->known_type = infer_type(*node);
  return node;
}

Values in_order(const Values& outputs) {
  Values order;
  std::unordered_set<Value> seen;
  std::vector<std::pair<Value, size_t>> path;
  for (const Value& output : outputs) {
    if (seen.insert(output).second) path.emplace_back(output, 0);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == node->inputs.size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const Value& input = node->inputs[next++]; seen.insert(input).second) {
        path.emplace_back(input, 0);
      }
    }
  }
  return order;
}

Values free_variables(const Values& outputs) {
  Values nodes = in_order(outputs);
  std::erase_if(nodes, [](const Value& node) { return !node->is_variable(); });
  return nodes;
}

Values rewrite(const Values& outputs, const std::function<Value(const Value&, Values)>& replace) {
  std::unordered_map<Value, Value> replaced;
  const auto now = [&](Values nodes) {
    for (Value& node : nodes) node = replaced.at(node);
    return nodes;
  };
  for (const Value& node : in_order(outputs)) replaced.emplace(node, replace(node, now(node->inputs)));
  return now(outputs);
}

Value with_inputs(const Value& node, Values inputs) {
  return inputs == node->inputs ? node : call(node->op->name, std::move(inputs), node->attributes);
}

std::string describe(const Type& type) {
  return fmt::format("Tensor[{}, {}]", runtime::describe(type.shape), name_of(type.dtype));
}

std::string describe(const Attributes& attributes) {
  const auto spell = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Integers>) {
      return runtime::describe(value);
    } else {
      return fmt::format("{}", value);
    }
  };
  return join(attributes, "",
              [&](const auto& item) { return fmt::format(", {}={}", item.first, std::visit(spell, item.second)); });
}

std::string describe(const Values& parameters, const Values& outputs) {
  std::unordered_map<Value, std::string> names;
  const auto list = [&](const Values& nodes) { return join(nodes, ", ", [&](const Value& n) { return names[n]; }); };
  std::string body;
  size_t count = 0;
  for (const Value& node : in_order(outputs)) {
    names[node] = "%" + (node->is_variable() ? node->name : std::to_string(count++));
    if (node->is_variable()) continue;
    body += fmt::format("  {} = {}({}{}) /* ty={} */;\n", names[node], node->data ? "constant" : node->op->name,
                        list(node->inputs), describe(node->attributes), describe(node->type()));
  }
  const std::string head = join(parameters, ", ", [](const Value& node) {
    return "%" + node->name + (node->known_type ? ": " + describe(node->type()) : "");
  });
  return fmt::format("({}) {{\n{}  {}\n}}", head, body,
                     outputs.size() == 1 ? list(outputs) : "(" + list(outputs) + ")");
}

}  // namespace tw::graph
