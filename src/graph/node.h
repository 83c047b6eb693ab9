#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "te/module/array.h"

// Graphs of operators over whole tensors. Nothing here recurses, so a graph may be of any depth.

namespace tw::graph {

using Integers = std::vector<int64_t>;
using Attribute = std::variant<int64_t, double, std::string, Integers>;
using Attributes = std::map<std::string, Attribute>;

struct Type {
  Integers shape;
  DType dtype = DType::F32;

  bool operator==(const Type&) const = default;
};

struct Operator;
struct Node;
using Value = std::shared_ptr<Node>;
using Values = std::vector<Value>;

/// A variable, a constant, or an operator's result. Only a variable's missing type is ever filled in later.
struct Node {
  const Operator* op = nullptr;
  Values inputs;
  Attributes attributes;
  std::optional<Type> known_type;
  /// Of a variable.
  std::string name;
  /// Of a constant, on the host.
  std::optional<te::Array> data;

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  /// Refuses a variable that has none yet.
  [[nodiscard]] const Type& type() const;
  [[nodiscard]] bool is_variable() const { return op == nullptr && !data; }
};

/// With no type, it takes the one that its first use as a weight implies.
Value variable(std::string name, std::optional<Type> type);
Value constant(te::Array data);
/// Infers the result's type. Refuses what the operator does not take, with a `CompileError`.
Value call(const std::string& op, Values inputs, Attributes attributes = {});

/// `outputs` and all that they need, each after its inputs.
Values in_order(const Values& outputs);
/// In the order of first use.
Values free_variables(const Values& outputs);

/// Gives each node, and its inputs as they have become, to `replace`, and returns what the outputs become.
Values rewrite(const Values& outputs, const std::function<Value(const Value&, Values)>& replace);
/// The node itself, if those are its inputs.
Value with_inputs(const Value& node, Values inputs);

/// Such as "Tensor[(1, 3), float32]".
std::string describe(const Type& type);
/// Such as ", axis=1". Different attributes give different text.
std::string describe(const Attributes& attributes);
/// A line for each operator.
std::string describe(const Values& parameters, const Values& outputs);

}  // namespace tw::graph
