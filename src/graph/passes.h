#pragma once

#include "driver/settings.h"
#include "graph/node.h"

// Each pass takes a graph's outputs, and gives those of a graph with the same results.

namespace tw::graph {

/// Turns batch norms and `bias_add` into broadcasting arithmetic. With `into_weights`, a constant batch norm becomes
/// part of the convolution before it, if nothing else reads that.
[[nodiscard]] Values expand_channel_operators(const Values& outputs, bool into_weights);

/// Gives convolutions NHWC images and HWIO kernels. Pools, concatenations and element-wise operators follow their
/// inputs, so images are transposed only where they enter or leave such a region.
[[nodiscard]] Values put_channels_last(const Values& outputs);

/// Computes all that depends on no variable, by compiling it for this processor.
[[nodiscard]] Values fold_constants(const Values& outputs, const driver::Settings& settings);

}  // namespace tw::graph
