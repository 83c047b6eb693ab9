#pragma once

#include "frontend/transfers.h"

// Where the dialect's copies, reductions and products differ from the portable ones.

namespace tw::frontend {

/// Like `copy`, but a whole tile takes the shape of the other side where its own does not pair with that.
void copy_reshaping(Builder& builder, const Selection& source, const Selection& destination,
                    const CopyOptions& options);
/// Like `transpose`, but a point is the corner of a region.
void copy_transposed(Builder& builder, const Selection& source, const Selection& destination,
                     const CopyOptions& options);
/// Like `reduce`, over the first `real_shape` elements of the source's last dimensions. A longer destination is written
/// from its start.
void reduce_part(Builder& builder, const std::string& what, const Selection& source, const Selection& destination,
                 int axis, const Combiner& combiner, bool clear, const std::vector<Value>& real_shape);
/// Like `gemm`, with operands in L0 if `from_l0`, and else in L1.
void cube_product(Builder& builder, bool from_l0, const Selection& a, const Selection& b, const Selection& c,
                  bool transpose_a, bool transpose_b, const Value& clear);

}  // namespace tw::frontend
