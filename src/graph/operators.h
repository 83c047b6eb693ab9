#pragma once

#include "graph/node.h"
#include "te/tensor.h"

// The registry of operators. Each is defined once, in src/ops.

namespace tw::graph {

/// How an operator reads its inputs, which decides what it fuses with. A `View` of a constant is never folded: its
/// readers see through it.
enum class Pattern : uint8_t { Elementwise, Movement, Reduction, Window, Product, Check, View };

/// A node as its operator's definition sees it. An attribute that is missing, with no fallback, or is of another type
/// is refused.
struct Use {
  const Node& node;
  std::vector<te::Tensor> inputs;

  [[nodiscard]] bool has(const std::string& key) const { return node.attributes.contains(key); }
  [[nodiscard]] int64_t integer(const std::string& key, std::optional<int64_t> fallback = {}) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback = false) const;
  [[nodiscard]] double number(const std::string& key, double fallback) const;
  [[nodiscard]] std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  /// One integer counts as a list.
  [[nodiscard]] Integers integers(const std::string& key, std::optional<Integers> fallback = {}) const;
};

struct Operator {
  std::string name;
  Pattern pattern = Pattern::Elementwise;
  size_t fewest_inputs = 1;
  size_t most_inputs = 1;
  std::vector<std::string> attributes;
  te::Tensor (*define)(const Use&) = nullptr;
  /// The shape of a later input, if the first input and the attributes imply one.
  std::optional<Integers> (*implied_shape)(const Use&, size_t input) = nullptr;
};

constexpr double kDefaultEpsilon = 1e-5;

/// Refuses an unknown name.
const Operator& operator_named(const std::string& name);

te::Tensor placeholder_of(const std::string& name, const Type& type);
/// Requires: its sizes are constants.
Type type_of(const Buffer& buffer);

/// Checks the node by calling its definition on placeholders. Gives inputs that have no type the implied one.
Type infer_type(const Node& node);

}  // namespace tw::graph
