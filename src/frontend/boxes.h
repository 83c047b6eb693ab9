#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "frontend/access.h"

// How copies, atomics and prints read a selection, and walk its elements.

namespace tw::frontend {

/// One side of a transfer, whose extents may be run-time values.
struct Box {
  Buffer buffer;
  std::vector<Expr> corner;
  std::vector<Expr> extents;
  /// Null where nothing but the buffer clips the transfer.
  std::vector<Expr> ends;
  /// The dimensions that the transfer walks along.
  std::vector<size_t> axes;

  /// With the walked dimensions of size `sizes`.
  [[nodiscard]] Region region(const std::vector<int64_t>& sizes) const {
    Region result{buffer, corner, std::vector<int64_t>(corner.size(), 1), ends};
    for (size_t k = 0; k < axes.size(); ++k) result.extents[axes[k]] = sizes[k];
    return result;
  }

  /// The masked place at one offset for each walked dimension.
  [[nodiscard]] Expr at(const std::vector<Expr>& offsets) const {
    std::vector<Expr> all(corner.size(), integer(0));
    for (size_t k = 0; k < axes.size(); ++k) all[axes[k]] = offsets[k];
    return region(std::vector<int64_t>(axes.size(), 1)).at(all);
  }

  [[nodiscard]] std::vector<Expr> walked_extents() const {
    std::vector<Expr> result;
    result.reserve(axes.size());
    for (const size_t axis : axes) result.push_back(extents[axis]);
    return result;
  }

  void walk_all_but_ones() {
    axes.clear();
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (!is_int(extents[axis], 1)) axes.push_back(axis);
    }
  }

  void end_after(size_t axis, const Expr& count) {
    ends[axis] = ends[axis] ? minimum(ends[axis], corner[axis] + count) : corner[axis] + count;
  }
};

inline bool is_local(const Box& box) { return box.buffer->scope == Scope::Local; }
bool all_constant(const std::vector<Expr>& exprs);

/// A tile operation reads its operands' positions once, before it writes anything.
std::vector<Expr> read_once(Builder& builder, const std::vector<Value>& values);
Box read_box(Builder& builder, const Selection& selection);

/// Two boxes that are walked together, `counts[k]` steps along the k-th axis of each.
struct Transfer {
  Box source;
  Box destination;
  std::vector<Expr> counts;
};

/// By the rules of `copy`.
Transfer pair_up(Builder& builder, std::string_view what, const Selection& from, const Selection& to);

/// Emits `body` for each point of a box: shared out among the threads, or, if `by_each_thread`, walked whole by each.
void for_each_point(Builder& builder, std::string_view what, const std::vector<Expr>& counts, bool by_each_thread,
                    const std::function<void(const std::vector<Expr>&)>& body);

}  // namespace tw::frontend
