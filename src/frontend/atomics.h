#pragma once

#include <optional>

#include "frontend/access.h"

// Atomic updates of global and shared memory.

namespace tw::frontend {

/// Joins `value` into each element of `destination`. For a point, returns the old value if that is wanted.
std::optional<Value> atomic_value(Builder& builder, Op op, const Selection& destination, const Value& value,
                                  MemoryOrder order, bool want_previous);
/// Joins each element of `source` into its partner, which is found as for `copy`.
void atomic_region(Builder& builder, Op op, const Selection& destination, const Selection& source, MemoryOrder order);
/// Adds `count` consecutive elements, starting at the two points.
void atomic_add_consecutive(Builder& builder, const Selection& destination, const Selection& source, int count);

}  // namespace tw::frontend
