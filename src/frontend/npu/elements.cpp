#include "frontend/npu/elements.h"

#include <algorithm>
#include <set>

#include "frontend/buffers.h"
#include "frontend/control.h"
#include "frontend/scalars.h"
#include "ir/printer.h"
#include "support/arithmetic.h"

namespace tw::frontend {
namespace {

std::vector<size_t> walked_axes(const Elements& operand) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < operand.extents.size(); ++axis) {
    if (!is_int(operand.extents[axis], 1)) axes.push_back(axis);
  }
  return axes;
}

/// Only the first walked dimension may be of unknown length, since the others give the elements their positions.
bool has_fixed_rows(const Elements& operand) {
  const std::vector<size_t> axes = walked_axes(operand);
  return axes.empty() || std::all_of(axes.begin() + 1, axes.end(),
                                     [&](size_t axis) { return as_int(operand.extents[axis]).has_value(); });
}

/// The elements that a step along `axis` passes.
int64_t step_along(const Elements& operand, size_t axis) {
  int64_t step = 1;
  for (size_t later = axis + 1; later < operand.extents.size(); ++later) step *= *as_int(operand.extents[later]);
  return step;
}

Expr size_of(const Elements& operand) {
  Expr size = integer(1);
  for (const Expr& extent : operand.extents) size = size * extent;
  return size;
}

}  // namespace

std::optional<int64_t> Elements::size() const { return as_int(size_of(*this)); }

std::vector<Expr> Elements::indices(const Expr& position) const {
  std::vector<Expr> result = corner;
  const std::vector<size_t> axes = walked_axes(*this);
  for (const size_t axis : axes) {
    const Expr steps = position / step_along(*this, axis);
    result[axis] = result[axis] + (axis == axes.front() ? steps : steps % extents[axis]);
  }
  return result;
}

Elements read_elements(Builder& builder, std::string_view what, const Selection& selection, bool open_ended) {
  require_whole_block(builder, what);
  const Buffer& buffer = selection.buffer;
  if (buffer->scope != Scope::Shared && buffer->scope != Scope::Fragment) {
    builder.fail("{} works on tiles, but '{}' is {}; T.copy it into a T.alloc_ub first", what, buffer->name,
                 kind_text(buffer));
  }
  if (buffer->bank != Bank::Any && buffer->bank != Bank::Unified) {
    builder.fail("{} works in UB, but '{}' is in {}", what, buffer->name, name_of(buffer->bank));
  }
  Elements result{buffer, read_indices(builder, selection.corner, "an index"),
                  read_indices(builder, selection.extents, "the length of a slice")};
  for (std::vector<Expr>* list : {&result.corner, &result.extents}) {
    for (Expr& expr : *list) expr = cast(DType::I32, expr->reads_memory ? builder.snapshot("position", expr) : expr);
  }
  if (open_ended && selection.form == Selection::Form::Point && !result.corner.empty()) {
    result.extents.back() = buffer->shape.back() - result.corner.back();
  }
  // A slice of run-time length ends with its buffer, as in Python.
  for (size_t axis = 0; axis < result.extents.size(); ++axis) {
    Expr& extent = result.extents[axis];
    if (!as_int(extent)) extent = maximum(minimum(extent, buffer->shape[axis] - result.corner[axis]), 0);
  }
  return result;
}

Expr common_size(Builder& builder, std::string_view what, const std::vector<Elements>& operands) {
  const Elements& first = operands.front();
  const bool ragged = !std::ranges::all_of(operands, has_fixed_rows);
  Expr size = size_of(first);
  for (const Elements& other : operands) {
    if ((first.size() && other.size() && first.size() != other.size()) ||
        (ragged && walked_axes(first).size() != walked_axes(other).size())) {
      builder.fail(
          "{} needs operands of one size, but '{}' spans {} and '{}' spans {}; slice the larger, or use "
          "T.tile.broadcast",
          what, first.buffer->name, shape_text(first.extents), other.buffer->name, shape_text(other.extents));
    }
    if (size_of(other) != size) size = minimum(size, size_of(other));
  }
  return size;
}

bool may_clobber(const Builder& builder, const Elements& destination, const Elements& source) {
  if (root(destination.buffer) != root(source.buffer)) return false;
  if (destination.buffer != source.buffer) {
    const auto is_whole = [](const Elements& operand) { return operand.extents == operand.buffer->shape; };
    return bits(destination.buffer->dtype) != bits(source.buffer->dtype) || !is_whole(destination) || !is_whole(source);
  }
  const Facts& facts = builder.facts();
  bool coincide_or_apart = true;
  for (size_t axis = 0; axis < source.corner.size(); ++axis) {
    const Expr distance = builder.expand(destination.corner[axis] - source.corner[axis]);
    const Expr& extent = source.extents[axis];
    if (facts.proves(le(extent, distance)) || facts.proves(le(destination.extents[axis], 0 - distance))) return false;
    const auto length = as_int(extent);
    const bool aligned = facts.proves(eq(distance, 0)) || (length > 0 && facts.divides(*length, distance));
    coincide_or_apart = coincide_or_apart && extent == destination.extents[axis] && aligned;
  }
  return !coincide_or_apart;
}

ElementLoop::ElementLoop(Builder& builder, const std::vector<Elements>& operands, const Expr& count, int64_t group,
                         int64_t period)
    : builder_(builder), is_ragged_(!std::ranges::all_of(operands, has_fixed_rows)) {
  if (is_ragged_) {
    for (size_t k = 0; k < walked_axes(operands.front()).size(); ++k) {
      Expr extent;
      for (const Elements& operand : operands) {
        const Expr& own = operand.extents[walked_axes(operand).at(k)];
        extent = extent && extent != own ? minimum(extent, own) : own;
      }
      loop_.extents.push_back(extent);
    }
  } else {
    std::set<int64_t> steps = {group};
    if (period > 0) steps.insert(period);
    for (const Elements& operand : operands) {
      for (const size_t axis : walked_axes(operand)) steps.insert(step_along(operand, axis));
    }
    if (group > 1) steps.erase(1);
    Expr above = builder.facts().simplify(builder.expand(count));
    if (const auto total = as_int(above))
      std::erase_if(steps, [&](int64_t step) { return step >= *total && step != group; });
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      is_affine_ = is_affine_ && *step % group == 0 && builder.facts().divides(*step, above);
      loop_.extents.push_back(builder.facts().simplify(above / *step));
      steps_.push_back(*step);
      above = integer(*step);
    }
    if (!is_affine_) {
      loop_.extents = {count / group};
      steps_ = {group};
    }
  }
  for (size_t k = 0; k < loop_.extents.size(); ++k) loop_.vars.push_back(make_var(fmt::format("i{}", k)));
}

Expr ElementLoop::position(int64_t member, int64_t period) const {
  if (is_ragged_) builder_.fail("this operation needs rows of a length that is known at compile time");
  Expr sum = integer(0);
  for (size_t k = 0; k < steps_.size(); ++k) {
    if (!is_affine_ || period == 0 || steps_[k] < period) sum = sum + loop_.vars[k] * steps_[k];
  }
  return is_affine_ || period == 0 ? sum + member : (sum + member) % period;
}

std::vector<Expr> ElementLoop::indices(const Elements& operand, int64_t member, int64_t period) const {
  if (!is_affine_) return operand.indices(position(member, period));
  std::vector<Expr> result = operand.corner;
  const std::vector<size_t> axes = walked_axes(operand);
  for (size_t k = 0; k < loop_.vars.size() && !axes.empty(); ++k) {
    if (is_ragged_) {
      result[axes[k]] = result[axes[k]] + loop_.vars[k];
    } else if (period == 0 || steps_[k] < period) {
      const size_t axis = *std::ranges::find_if(axes, [&](size_t a) { return step_along(operand, a) <= steps_[k]; });
      result[axis] = result[axis] + loop_.vars[k] * (steps_[k] / step_along(operand, axis));
    }
  }
  if (member != 0) result[axes.back()] = result[axes.back()] + member;
  return result;
}

Expr ElementLoop::element(const Elements& operand, int64_t member) const {
  return load(place(operand.buffer, indices(operand, member)));
}

void ElementLoop::store(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& value, bool staged) const {
  const auto emit = [&](const Expr& target, const Expr& stored) {
    builder_.open(loop_);
    builder_.emit(Store{target, stored});
    end_scope(builder_);
  };
  if (!staged) {
    emit(place(buffer, indices), value);
    return;
  }
  Sizes shape;
  for (const Expr& extent : loop_.extents) {
    shape.push_back(
        integer_literal(std::clamp<int64_t>(builder_.facts().range(extent).high, 1, product(tile_shape(buffer)))));
  }
  const Expr stage = place(allocate(builder_, "stage", buffer->dtype, shape, Scope::Shared, buffer->bank), loop_.vars);
  emit(stage, value);
  emit(place(buffer, indices), load(stage));
}

}  // namespace tw::frontend
