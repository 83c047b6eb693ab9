#include "frontend/boxes.h"

#include <algorithm>

#include "frontend/buffers.h"
#include "frontend/control.h"
#include "frontend/scalars.h"
#include "support/wording.h"

namespace tw::frontend {
namespace {

using Exprs = std::vector<Expr>;
using Form = Selection::Form;

void shape_point_like(Builder& builder, std::string_view what, Box& point, const Box& other) {
  const size_t rank = point.extents.size();
  if (!other.axes.empty() && other.extents.size() - other.axes.front() > rank) {
    builder.fail("{}: a point of '{}' has {}, too few for the region {} of '{}'; use slices", what, point.buffer->name,
                 counted(static_cast<int64_t>(rank), "dimension"), shape_text(other.extents), other.buffer->name);
  }
  for (const size_t axis : other.axes) point.extents[rank - (other.extents.size() - axis)] = other.extents[axis];
  point.walk_all_but_ones();
}

int distance_from_registers(const Box& box) {
  return box.buffer->scope == Scope::Global ? 2 : static_cast<int>(box.buffer->scope == Scope::Shared);
}

}  // namespace

bool all_constant(const Exprs& exprs) {
  return std::all_of(exprs.begin(), exprs.end(), [](const Expr& expr) { return as_int(expr).has_value(); });
}

Exprs read_once(Builder& builder, const std::vector<Value>& values) {
  Exprs result = read_indices(builder, values, "an index");
  for (Expr& expr : result) expr = expr->reads_memory ? builder.snapshot("position", expr) : expr;
  return result;
}

Box read_box(Builder& builder, const Selection& selection) {
  builder.launch("a tile operation").subscripted.insert(selection.buffer);
  Box box{selection.buffer, read_once(builder, selection.corner), read_once(builder, selection.extents), {}, {}};
  box.ends.resize(box.corner.size());
  box.walk_all_but_ones();
  return box;
}

Transfer pair_up(Builder& builder, std::string_view what, const Selection& from, const Selection& to) {
  Transfer transfer{read_box(builder, from), read_box(builder, to), {}};
  Box& source = transfer.source;
  Box& destination = transfer.destination;
  if (from.form == Form::Point) shape_point_like(builder, what, source, destination);
  if (to.form == Form::Point) shape_point_like(builder, what, destination, source);

  const auto mismatch = [&](std::string_view advice) {
    builder.fail("{}: the source '{}' spans {}, but the destination '{}' spans {}; {}", what, source.buffer->name,
                 shape_text(source.extents), destination.buffer->name, shape_text(destination.extents), advice);
  };
  if (source.axes.size() != destination.axes.size()) {
    // A run-time extent may stand opposite an extent of 1.
    if (source.extents.size() != destination.extents.size()) mismatch("nothing is broadcast or flattened");
    source.axes.clear();
    for (size_t axis = 0; axis < source.extents.size(); ++axis) {
      const Exprs pair = {source.extents[axis], destination.extents[axis]};
      if (all_constant(pair) && is_int(pair[0], 1) != is_int(pair[1], 1)) mismatch("nothing is broadcast or flattened");
      source.axes.push_back(axis);
    }
    destination.axes = source.axes;
  }

  const bool source_leads = distance_from_registers(source) <= distance_from_registers(destination);
  for (size_t k = 0; k < source.axes.size(); ++k) {
    const Expr have = source.extents[source.axes[k]];
    const Expr room = destination.extents[destination.axes[k]];
    const bool constant = all_constant({have, room});
    if (constant && from.form == Form::Whole && to.form == Form::Whole && as_int(have) != as_int(room)) {
      mismatch("two whole buffers must have equal shapes, so slice the larger");
    }
    if (constant && !source_leads && as_int(room) < as_int(have)) mismatch("the source does not fit, so slice it");
    transfer.counts.push_back(source_leads ? have : room);
    Box& follower = source_leads ? destination : source;
    const size_t axis = follower.axes[k];
    const bool ends_with_buffer =
        is_int(follower.corner[axis], 0) && follower.extents[axis] == follower.buffer->shape[axis];
    if (!ends_with_buffer && !builder.facts().proves(le(transfer.counts.back(), follower.extents[axis]))) {
      follower.end_after(axis, follower.extents[axis]);
    }
  }
  return transfer;
}

void for_each_point(Builder& builder, std::string_view what, const Exprs& counts, bool by_each_thread,
                    const std::function<void(const Exprs&)>& body) {
  Exprs offsets;
  if (by_each_thread) {
    constexpr int64_t kMaxUnrolled = 16;
    for (const Expr& count : counts) {
      const bool innermost_and_short =
          offsets.size() + 1 == counts.size() && as_int(count).value_or(kMaxUnrolled + 1) <= kMaxUnrolled;
      offsets.push_back(begin_for(builder, innermost_and_short ? LoopKind::Vectorized : LoopKind::Serial,
                                  integer_literal(0), pure_value(count), integer_literal(1), 0, "element")
                            .expr);
    }
    body(offsets);
    for (size_t k = 0; k < counts.size(); ++k) end_scope(builder);
    return;
  }
  require_whole_block(builder, what);
  Values extents;
  for (const Expr& count : counts) extents.push_back(pure_value(count));
  if (extents.empty()) extents.push_back(integer_literal(1));
  for (const Value& index : begin_parallel(builder, extents, {})) offsets.push_back(index.expr);
  offsets.resize(counts.size());
  body(offsets);
  end_scope(builder);
}

}  // namespace tw::frontend
