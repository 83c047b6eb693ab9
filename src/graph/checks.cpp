#include "graph/checks.h"

#include <algorithm>

#include "graph/operators.h"

namespace tw::graph {

void add_check(Function& function, const Group& group) {
  const Node& first = *group.members.front();
  if (first.op->pattern != Pattern::Check) return;
  const auto position = std::ranges::find(group.inputs, first.inputs[1]) - group.inputs.begin();
  const Buffer condition = std::get<Buffer>(function.parameters.at(position));
  const Kernel kernel{
      .name = "check",
      .grid = {integer(1)},
      .block_vars = {make_var("block")},
      .thread = make_var("thread"),
      .body = {make_stmt(Assert{load(place(condition, {integer(0)})), Use{first}.text("message")})},
  };
  function.kernels.insert(function.kernels.begin(), kernel);
}

}  // namespace tw::graph
