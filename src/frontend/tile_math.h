#pragma once

#include "frontend/access.h"

// Products, reductions and scans of on-chip tiles.

namespace tw::frontend {

void gemm(Builder& builder, const Selection& a, const Selection& b, const Selection& c, bool transpose_a,
          bool transpose_b, const Value& clear);

/// `what` is the operation's name in errors. A negative `axis` counts from the end.
void reduce(Builder& builder, const std::string& what, const Selection& source, const Selection& destination, int axis,
            const Combiner& combiner, bool clear);
void scan(Builder& builder, const std::string& what, const Selection& source, const Selection& destination, int axis,
          const Combiner& combiner, bool reverse);

}  // namespace tw::frontend
