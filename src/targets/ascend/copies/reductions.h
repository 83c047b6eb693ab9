#pragma once

#include "analysis/facts.h"
#include "ir/context.h"

namespace tw::ascend {

/// A reduction or scan of UB as a logarithmic number of steps over whole tiles, which are parallel loops or calls. The
/// statement itself if the vector unit has no arithmetic for its type.
Block lower_combining(const Stmt& stmt, const Facts& facts, const Options& options);

}  // namespace tw::ascend
