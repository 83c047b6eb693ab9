#pragma once

#include "frontend/access.h"

// Products, reductions and scans of on-chip tiles.

namespace tw::frontend {

void gemm(Builder& builder, const Selection& a, const Selection& b, const Selection& c, bool transpose_a,
          bool transpose_b, const Value& clear, bool asynchronous = false);

/// `what` is the operation's name in errors. A negative `axis` counts from the end.
void reduce(Builder& builder, const std::string& what, const Selection& source, const Selection& destination, int axis,
            const Combiner& combiner, bool clear);
void scan(Builder& builder, const std::string& what, const Selection& source, const Selection& destination, int axis,
          const Combiner& combiner, bool reverse);

/// `a` holds half of the left operand, and `metadata` says which half; see `Gemm::metadata`.
void sparse_gemm(Builder& builder, const Selection& a, const Selection& metadata, const Selection& b,
                 const Selection& c, bool transpose_a, bool transpose_metadata, bool transpose_b, const Value& clear);
/// Adds to the int32 element `sum` the products of the four int8 that start at `a` with those at `b`.
void dp4a(Builder& builder, const Selection& a, const Selection& b, const Selection& sum);

}  // namespace tw::frontend
