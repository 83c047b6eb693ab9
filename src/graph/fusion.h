#pragma once

#include "graph/node.h"
#include "te/tensor.h"

namespace tw::graph {

/// Operators that are scheduled together, as one function.
struct Group {
  /// Each after its inputs.
  Values members;
  /// What it reads from memory, and what it leaves there. Scalar constants are part of its code.
  Values inputs;
  Values outputs;

  /// Equal for groups that can share their code.
  [[nodiscard]] std::string key() const;
  [[nodiscard]] std::string name() const;
  /// The inputs, then the outputs, as tensor expressions.
  [[nodiscard]] std::vector<te::Argument> define() const;
};

/// In an order in which they can run. Without `fuse`, each operator is a group.
[[nodiscard]] std::vector<Group> form_groups(const Values& outputs, bool fuse);

}  // namespace tw::graph
