#pragma once

#include "frontend/builder.h"

// Each thread's Philox4x32-10 generator, which gives the numbers of cuRAND's for the same seed, sequence and offset.

namespace tw::frontend {

/// Without a sequence, each thread of the grid takes its own, counted along x first.
void seed_random(Builder& builder, const Value& seed, const std::optional<Value>& sequence, const Value& offset);
/// U32.
[[nodiscard]] Value random_bits(Builder& builder);
/// F32, above 0 and up to 1.
[[nodiscard]] Value random_uniform(Builder& builder);
/// F32, by the Box-Muller transform: every other call draws two numbers.
[[nodiscard]] Value random_normal(Builder& builder);

}  // namespace tw::frontend
