#include "te/automatic/contraction_boxes.h"

#include <algorithm>
#include <utility>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "support/arithmetic.h"

namespace tw::te {
namespace {

constexpr size_t kHighestRank = 5;
constexpr int64_t kVectorBytes = 16;
/// TMA takes as long for a shorter run as for a whole line.
constexpr int64_t kShortestRunBytes = 64;

int64_t length_of(const Counter& counter) { return as_int(counter.extent).value(); }

/// The first factor's place, if the factor is zero exactly outside that tensor.
Expr plain_read(const Contraction& form) {
  const std::optional<PaddedRead> read = as_padded_read(form.factors[0]);
  if (!read || !pads_only_outside(form, *read)) return {};
  const bool is_indirect =
      std::ranges::any_of(indices_of(read->place), [](const Expr& index) { return index->reads_memory; });
  return is_indirect ? Expr() : read->place;
}

/// The only index that uses `var`.
std::optional<size_t> only_user(const std::vector<Expr>& indices, const Var& var) {
  const auto uses_it = [&](const Expr& index) { return uses(index, var); };
  if (std::ranges::count_if(indices, uses_it) != 1) return std::nullopt;
  return std::ranges::find_if(indices, uses_it) - indices.begin();
}

/// The same element, in a view in which each axis of the rows steps by one along a dimension of its own; or null.
/// A dimension with a stride is cut into its quotient and its remainder.
Expr with_unit_steps(const Contraction& form, const Expr& read) {
  const Buffer& tensor = read->buffer;
  std::vector<Expr> shape = tensor->shape;
  std::vector<Expr> indices = indices_of(read);
  const Facts facts = form.facts();
  const int64_t vector = kVectorBytes / bytes(tensor->dtype);
  if (dimension_along(read, form.depth.var) != shape.size() - 1 || !facts.divides(vector, shape.back()) ||
      !facts.divides(vector, substitute(indices.back(), {{form.depth.var, integer(0)}})) ||
      make_view(tensor, "", tensor->dtype, shape)->strides != tensor->strides)
    return {};

  size_t first_free = 0;
  bool ends_in_remainder = false;
  for (const Counter& axis : form.row_axes) {
    const std::optional<size_t> d = only_user(indices, axis.var);
    if (!d || *d < first_free || *d + 1 == indices.size()) return {};
    const std::optional<Affine> index = affine_in(indices[*d], axis.var);
    if (!index || index->coefficient < 1 || !facts.divides(index->coefficient, shape[*d])) return {};
    first_free = *d + 1;
    if (index->coefficient == 1) continue;
    const auto next = static_cast<ptrdiff_t>(first_free++);
    shape[*d] = shape[*d] / index->coefficient;
    indices[*d] = axis.var + index->base / index->coefficient;
    shape.insert(shape.begin() + next, integer(index->coefficient));
    indices.insert(indices.begin() + next, index->base % index->coefficient);
    ends_in_remainder = first_free + 1 == indices.size();
  }
  const Expr stays_in_row = both(le(0, indices.back()), lt(indices.back(), shape.back()));
  if (shape.size() > kHighestRank && ends_in_remainder && facts.proves(stays_in_row)) {
    indices.end()[-2] = indices.end()[-2] * shape.back() + indices.back();
    shape.end()[-2] = shape.end()[-2] * shape.back();
    indices.pop_back();
    shape.pop_back();
  }
  if (shape.size() > kHighestRank) return {};
  return shape == tensor->shape ? read : place(make_view(tensor, tensor->name, tensor->dtype, shape), indices);
}

std::optional<BoxedContraction> read_in_place(Contraction form) {
  const Expr read = plain_read(form);
  const Expr element = read ? with_unit_steps(form, read) : Expr();
  const int64_t run = bytes(form.operand(), as_int(form.depth.extent).value_or(0));
  if (!element || run < kShortestRunBytes || (element == read && form.row_axes.size() == 1)) return std::nullopt;
  form.factors[0] = load(element);
  if (!ends_with_its_tensor(form) && run % kShortestRunBytes != 0) return std::nullopt;
  return BoxedContraction{std::move(form), std::nullopt};
}

/// The one tap shares a dimension with an axis of the rows. The scratch keeps that dimension as the tensor has it, so
/// it holds each element once for each of the other taps only.
std::optional<BoxedContraction> read_from_scratch(Contraction form, const FusedSum& sum) {
  constexpr int64_t kInstructionBytes = 32;
  constexpr double kMostBytes = 1 << 30;
  const Expr read = plain_read(form);
  const std::optional<int64_t> depth = as_int(form.depth.extent);
  if (!read || !depth || form.taps.size() != 1) return std::nullopt;
  std::vector<Expr> source = indices_of(read);
  const std::optional<size_t> shared = only_user(source, form.taps[0].var);
  if (!shared || uses(source[*shared], form.depth.var) ||
      std::ranges::any_of(form.batch, [&](const Counter& counter) { return uses(read, counter.var); }))
    return std::nullopt;

  const Expr window = source[*shared];
  const std::optional<int64_t> length = as_int(read->buffer->shape[*shared]);
  std::vector<Counter> axes = form.row_axes;
  const auto slides = [&](const Counter& axis) { return uses(window, axis.var); };
  if (!length || window->dtype != DType::I32 || std::ranges::count_if(axes, slides) != 1) return std::nullopt;
  Counter& sliding = *std::ranges::find_if(axes, slides);
  const std::optional<Affine> step = affine_in(window, sliding.var);
  if (!step || step->coefficient < 1 || only_user(source, sliding.var) != shared) return std::nullopt;
  sliding = {make_var("line"), integer(round_up(*length, step->coefficient))};
  source[*shared] = sliding.var;

  const int64_t pitch = round_up(*depth, kInstructionBytes / bytes(form.operand()));
  auto size = static_cast<double>(bytes(form.operand(), pitch));
  std::vector<Expr> shape;
  std::vector<Expr> indices;
  for (const Counter& axis : axes) {
    size *= static_cast<double>(length_of(axis));
    shape.push_back(axis.extent);
    indices.push_back(axis.var == sliding.var ? window : axis.var);
  }
  if (size > kMostBytes) return std::nullopt;
  shape.push_back(integer(pitch));
  indices.push_back(form.depth.var);

  const Expr is_term = lt(form.depth.var, form.depth.extent);
  const Counter row{make_var("row"), count_of(axes)};
  Substitution digits;
  take_apart(row.var, axes, digits);
  form.depth.extent = integer(pitch);
  const Gathering gathering{make_buffer(sum.name + "_gathered", form.operand(), Scope::Global,
                                        {integer(1), row.extent, integer(pitch)}, sum.span),
                            {{}, {row, form.depth}},
                            substitute(load(place(read->buffer, source, is_term)), digits)};
  const Expr element =
      with_unit_steps(form, place(make_view(gathering.tensor, gathering.tensor->name, form.operand(), shape), indices));
  if (!element) return std::nullopt;
  form.factors[0] = load(element);
  if (pitch != *depth) form.factors[1] = select(is_term, form.factors[1], constant({form.operand(), 0}));
  return BoxedContraction{std::move(form), gathering};
}

struct Cover {
  std::vector<int64_t> sides;
  int64_t boxes = 0;
};

/// The box of `rows` points, over the first `count` axes, of which the fewest cover them. Its inner sides are powers
/// of two, so that a half of it, or a warp's rows, are a box too.
Cover best_cover(const std::vector<Counter>& axes, size_t count, int64_t rows) {
  const int64_t length = length_of(axes[count - 1]);
  if (count == 1) return {{rows}, ceil_div(length, rows)};
  Cover best;
  for (int64_t side = 1; rows % side == 0; side *= 2) {
    Cover cover = best_cover(axes, count - 1, rows / side);
    cover.sides.push_back(side);
    cover.boxes *= ceil_div(length, side);
    if (side == 1 || cover.boxes <= best.boxes) best = cover;
  }
  return best;
}

}  // namespace

std::optional<BoxedContraction> with_boxed_rows(const FusedSum& sum, const Contraction& joined) {
  // Rounded up to whole boxes, the rows must still be counted in 32 bits.
  constexpr int64_t kMostRows = kMaxDimension / 256;
  const Expr read = plain_read(joined);
  if (!read || (joined.taps.empty() && dimension_along(read, joined.sides[0].var))) return std::nullopt;
  const std::optional<Contraction> by_channels = as_contraction(sum, Joining::LastSummedAxis);
  if (by_channels && as_int(by_channels->sides[0].extent) <= kMostRows) {
    if (auto boxed = read_in_place(*by_channels)) return boxed;
  }
  if (moves_as_vectors(joined, 0)) return std::nullopt;
  const std::optional<Contraction> by_lines = as_contraction(sum, Joining::AllButOneTap);
  if (!by_lines || as_int(by_lines->sides[0].extent) > kMostRows) return std::nullopt;
  return read_from_scratch(*by_lines, sum);
}

bool ends_with_its_tensor(const Contraction& form) {
  const Expr read = as_padded_read(form.factors[0]).value().place;
  const Expr end = substitute(indices_of(read).back(), {{form.depth.var, form.depth.extent}});
  return form.facts().proves(le(read->buffer->shape.back(), end));
}

int64_t count_boxes(const Contraction& form, int64_t rows) {
  return best_cover(form.row_axes, form.row_axes.size(), rows).boxes;
}

void join_rows_by_boxes(Contraction& form, int64_t rows) {
  const std::vector<Counter> axes = std::exchange(form.row_axes, {});
  const Cover cover = best_cover(axes, axes.size(), rows);
  std::vector<Counter> across;
  std::vector<Counter> within;
  for (size_t d = 0; d < axes.size(); ++d) {
    across.push_back({axes[d].var, ceil_div(axes[d].extent, cover.sides[d])});
    within.push_back({axes[d].var, integer(cover.sides[d])});
    form.is_row = both(form.is_row, lt(axes[d].var, axes[d].extent));
  }
  form.sides[0].extent = integer(cover.boxes * rows);
  Substitution values;
  Substitution offsets;
  take_apart(form.sides[0].var / rows, across, values);
  take_apart(form.sides[0].var % rows, within, offsets);
  for (const Counter& side : within) values[side.var] = values.at(side.var) * side.extent + offsets.at(side.var);
  replace(form, values);
}

}  // namespace tw::te
