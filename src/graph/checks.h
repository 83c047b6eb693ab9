#pragma once

#include "graph/fusion.h"
#include "ir/function.h"

namespace tw::graph {

/// If the group starts with a `require`, makes its function start with a kernel that asserts the condition.
void add_check(Function& function, const Group& group);

}  // namespace tw::graph
