#pragma once

#include "targets/ascend/sync/outline.h"

// A kernel is compiled once, for whatever its caller passes. So it is assumed that two parameters either do not
// overlap, or are one tensor: the same address, element size and strides, with rows that do not overlap each other.
// Where a loop steps through one of them by a run-time stride, it steps through the other by the same.

namespace tw::ascend {

/// Whether two global buffers may share storage, under that assumption.
bool may_be_one_tensor(const Function& function, const Buffer& a, const Buffer& b);

/// An access of a node.
struct AccessAt {
  int node = 0;
  size_t access = 0;
};

/// Whether the indices leave it possible that `later` touches an element that `earlier` did. The first `same_steps`
/// loops around them are at the same step for both, and the next one that they share, if any, has moved on.
/// Tiles that differ count as meeting: only their addresses can tell.
bool may_meet(const Outline& outline, const Job& job, AccessAt earlier, AccessAt later, size_t same_steps);

}  // namespace tw::ascend
