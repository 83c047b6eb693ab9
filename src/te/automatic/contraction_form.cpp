#include "te/automatic/contraction_form.h"

#include <algorithm>

#include "analysis/linear.h"
#include "analysis/sum.h"
#include "ir/walk.h"
#include "te/automatic/contraction_patches.h"

namespace tw::te {
namespace {

using Counters = std::vector<Counter>;

Expr zero(DType dtype) { return constant({dtype, 0}); }

Expr padded(const Expr& condition, const Expr& value) { return select(condition, value, zero(value->dtype)); }

bool is_widening(const Expr& expr) {
  if (expr->op != Op::Cast) return false;
  const DType from = expr->args[0]->dtype;
  const bool same_kind = is_float(from) ? is_float(expr->dtype) : is_integer(from) && is_signed_integer(expr->dtype);
  return same_kind && bits(from) < bits(expr->dtype);
}

/// The same values in the type that they had before they were widened.
Expr narrowed(Expr factor) {
  const Expr condition = peel_padding(factor);
  return padded(condition, is_widening(factor) ? narrowed(factor->args[0]) : factor);
}

std::optional<DType> accumulator_for(DType operand, DType total) {
  if (total == DType::F64) return operand == DType::F64 ? std::optional(total) : std::nullopt;
  if (operand == DType::F16 || operand == DType::BF16 || operand == DType::F32) return DType::F32;
  // Sums that wrap at 32 bits are right in their lower bits too.
  if ((operand == DType::I8 || operand == DType::U8) && bits(total) <= 32) return DType::I32;
  return std::nullopt;
}

void map_expressions(Contraction& form, const ExprRewriter& rewriter) {
  for (Expr& factor : form.factors) factor = rewriter(factor);
  for (Store& result : form.results) result = {rewriter(result.place), rewriter(result.value)};
}

/// Lets `reshape` change the shape and the indices of each place in a dense tensor, which then becomes one in a view.
void view_places(Contraction& form, const std::function<void(std::vector<Expr>&, std::vector<Expr>&)>& reshape) {
  const auto viewed = [&](const Expr& node) {
    if (node->op != Op::Place) return node;
    const Buffer& tensor = node->buffer;
    std::vector<Expr> shape = tensor->shape;
    std::vector<Expr> indices = indices_of(node);
    reshape(shape, indices);
    if (shape == tensor->shape || make_view(tensor, "", tensor->dtype, tensor->shape)->strides != tensor->strides)
      return node;
    return place(make_view(tensor, tensor->name, tensor->dtype, shape), indices, mask_of(node));
  };
  map_expressions(form, [&](const Expr& expr) { return rewrite(expr, viewed); });
}

void drop_unit_dimensions(Contraction& form) {
  view_places(form, [](std::vector<Expr>& shape, std::vector<Expr>& indices) {
    for (auto d = std::ssize(shape) - 1; d >= 0 && shape.size() > 1; --d) {
      if (!is_int(shape[d], 1) || !is_int(indices[d], 0)) continue;
      shape.erase(shape.begin() + d);
      indices.erase(indices.begin() + d);
    }
  });
}

/// Gives the axes I32 variables, and drops those of one point.
std::optional<Counters> counters_for(const std::vector<Axis>& axes, Substitution& values) {
  Counters counters;
  for (const Axis& axis : axes) {
    const std::optional<int64_t> known = as_int(axis->extent);
    if (known ? *known < 1 || *known > kMaxDimension : axis->extent->dtype != DType::I32) return std::nullopt;
    if (known != 1) counters.push_back({make_var(axis->var->name), known ? integer(*known) : axis->extent});
    values[axis->var] = cast(axis->var->dtype, known == 1 ? integer(0) : counters.back().var);
  }
  return counters;
}

/// Cuts an axis that both factors use in two if one takes its quotient, as with the filters of a grouped convolution.
void split_shared_axes(Contraction& form) {
  for (auto i = std::ssize(form.batch) - 1; i >= 0; --i) {
    const Counter axis = form.batch[i];
    const int64_t extent = as_int(axis.extent).value_or(0);
    if (!uses(form.factors[0], axis.var) || !uses(form.factors[1], axis.var)) continue;
    int64_t group = 0;
    for (const Expr& factor : form.factors) {
      visit(factor, [&](const Expr& node) {
        const auto divisor = static_cast<int64_t>(constant_divisor(node, Op::FloorDiv));
        if (divisor > 1 && divisor < extent && extent % divisor == 0 && node->args[0] == axis.var) group = divisor;
      });
    }
    if (group == 0) continue;
    const Counter outer{make_var("group"), integer(extent / group)};
    const Counter inner{make_var(axis.var->name), integer(group)};
    form.batch[i] = inner;
    form.batch.insert(form.batch.begin() + i, outer);
    replace(form, {{axis.var, outer.var * group + inner.var}});
  }
}

/// Orders the summed axes as a factor stores them, if one has a dimension for each.
void order_taps(Contraction& form) {
  for (const Expr& factor : form.factors) {
    const std::optional<PaddedRead> read = as_padded_read(factor);
    if (!read) continue;
    const std::vector<Expr> indices = indices_of(read->place);
    const auto position = [&](const Counter& tap) { return std::find(indices.begin(), indices.end(), tap.var); };
    if (std::any_of(form.taps.begin(), form.taps.end(),
                    [&](const Counter& tap) { return position(tap) == indices.end(); }))
      continue;
    std::sort(form.taps.begin(), form.taps.end(),
              [&](const Counter& a, const Counter& b) { return position(a) < position(b); });
    return;
  }
}

/// Where the axes of one kind wait, and which of them tiles run along.
struct Kind {
  Counters& (*outer)(Contraction&);
  std::function<Counter&(Contraction&)> tiled;
  /// Whether tiles along so many points waste little.
  std::function<bool(int64_t)> is_long_enough;
};

/// Makes `next` the higher digit of the tiled counter. Tensors that hold both side by side are seen through views.
void join(Contraction& form, const Kind& kind, const Counter& next) {
  const Counter low = kind.tiled(form);
  const Counter joined{make_var(low.var->name), next.extent * low.extent};
  view_places(form, [&](std::vector<Expr>& shape, std::vector<Expr>& indices) {
    for (auto d = std::ssize(shape) - 1; d > 0; --d) {
      if (indices[d - 1] != next.var || indices[d] != low.var || as_int(shape[d]) != as_int(low.extent) ||
          as_int(shape[d - 1]) != as_int(next.extent))
        continue;
      shape[d - 1] = joined.extent;
      indices[d - 1] = joined.var;
      shape.erase(shape.begin() + d);
      indices.erase(indices.begin() + d);
    }
  });
  kind.tiled(form) = joined;
  replace(form, {{next.var, joined.var / low.extent}, {low.var, joined.var % low.extent}});
}

bool steps_by_one(const Contraction& form, const Var& var) {
  return std::all_of(form.factors.begin(), form.factors.end(), [&](const Expr& factor) {
    const std::optional<PaddedRead> read = as_padded_read(factor);
    return !uses(factor, var) || (read && dimension_along(read->place, var));
  });
}

/// Joins the last of `axes` into one counter: as many as the factors hold in a row, if that is long enough, and
/// otherwise all whose sizes are known.
void choose_tiled(Contraction& form, const Kind& kind, Counters axes) {
  const auto take = [&] {
    Counter axis = axes.back();
    axes.pop_back();
    std::erase_if(kind.outer(form), [&](const Counter& other) { return other.var == axis.var; });
    return axis;
  };
  kind.tiled(form) = take();
  std::optional<Contraction> in_a_row;
  while (!axes.empty()) {
    const std::optional<int64_t> length = as_int(kind.tiled(form).extent);
    const std::optional<int64_t> next = as_int(axes.back().extent);
    if (!length || !next || *length * *next > kMaxDimension) break;
    if (kind.is_long_enough(*length) && steps_by_one(form, kind.tiled(form).var)) in_a_row = form;
    join(form, kind, take());
  }
  if (in_a_row && !steps_by_one(form, kind.tiled(form).var)) form = *in_a_row;
}

/// Sets the factors and the accumulator. `form.batch` still holds every axis of the result.
bool find_factors(Contraction& form, Expr term) {
  const DType total = term->dtype;
  Expr condition = peel_padding(term);
  if (is_widening(term) && is_float(total)) term = Expr(term->args[0]);
  condition = both(condition, peel_padding(term));
  if (term->op != Op::Mul) return false;
  form.factors = {narrowed(term->args[0]), narrowed(term->args[1])};
  if (form.factors[0]->dtype != form.factors[1]->dtype || !accumulator_for(form.operand(), total))
    form.factors = {term->args[0], term->args[1]};
  const std::optional<DType> accumulator = accumulator_for(form.operand(), total);
  if (!accumulator) return false;
  form.accumulator = *accumulator;
  // A term that is left out needs zeros on both sides, since zero times infinity is not zero.
  for (Expr& factor : form.factors) factor = padded(condition, factor);
  return true;
}

/// Whether the columns would be pixels of NCHW images that TMA cannot store, since tiles run on from one image to the
/// next or planes are not aligned. `own` has the axes of each side.
bool is_better_turned(const Contraction& form, const std::array<Counters, 2>& own) {
  constexpr int64_t kWidestTile = 256;
  constexpr int64_t kVectorOfHalves = 8;
  const Counters& pixels = own[1];
  const Expr plane = count_of({pixels.end() - std::min<ptrdiff_t>(std::ssize(pixels), 2), pixels.end()});
  if (form.patches) return form.patches->side == 1 && !Facts().divides(kWidestTile, plane);
  const auto position = [&](const Counter& axis) { return std::ranges::find(form.batch, axis.var, &Counter::var); };
  return pixels.size() == 3 && position(pixels[0]) < position(own[0].back()) && bits(form.operand()) == 16 &&
         as_int(plane).value_or(0) % kVectorOfHalves != 0;
}

void turn(Contraction& form) {
  std::swap(form.sides[0], form.sides[1]);
  std::swap(form.factors[0], form.factors[1]);
  if (form.patches) form.patches->side = 0;
  form.is_turned = true;
}

bool pays(const Contraction& form) {
  constexpr int64_t kFewestResults = 32;
  constexpr int64_t kFewestTerms = 3;
  const auto size = [](const Expr& extent) { return as_int(extent).value_or(kMaxDimension); };
  return size(form.sides[0].extent) * size(form.sides[1].extent) >= kFewestResults &&
         size(form.depth.extent) >= kFewestTerms;
}

}  // namespace

Facts Contraction::facts() const {
  Facts facts;
  for (const Counters& counters : {batch, taps, Counters{sides[0], sides[1], depth}}) {
    for (const Counter& counter : counters) {
      if (counter.var) facts.bind_range(counter.var, integer(0), counter.extent);
    }
  }
  return facts;
}

void split_panels(Contraction& form) {
  constexpr int64_t kNarrowestPanel = 8;
  const Counter columns = form.sides[1];
  const std::optional<PaddedRead> read = as_padded_read(form.factors[1]);
  if (!read || !as_int(columns.extent)) return;
  const Expr last = indices_of(read->place).back();
  const auto width = static_cast<int64_t>(constant_divisor(last, Op::FloorMod));
  if (width < kNarrowestPanel || last->args[0] != columns.var || *as_int(columns.extent) % width != 0) return;
  form.batch.push_back({make_var("panel"), columns.extent / width});
  form.sides[1] = {make_var(columns.var->name), integer(width)};
  replace(form, {{columns.var, form.batch.back().var * width + form.sides[1].var}});
}

void detect_thread_rows(Contraction& form) {
  constexpr int64_t kMostColumns = 64;
  // These bound the code. Each product of float32 becomes several.
  const int64_t most_terms = bits(form.operand()) == 16 ? 256 : form.operand() == DType::F32 ? 144 : 0;
  const auto is_within = [](const Counter& counter, int64_t most) {
    return as_int(counter.extent).value_or(kMaxDimension) <= most;
  };
  if (form.patches || !form.taps.empty() || !is_within(form.depth, most_terms)) return;
  const size_t side = form.is_turned ? 0 : 1;
  const std::optional<PaddedRead> read = as_padded_read(form.factors[side]);
  if (!read || !is_within(form.sides[1 - side], kMostColumns) || is_within(form.sides[side], kMostColumns)) return;
  // Without a window, scratch is no larger than the tensor.
  const bool has_window = !dimension_along(read->place, form.depth.var);
  if (!has_window || shape_of(form, side).is_depth_last || moves_as_vectors(form, side)) return;
  if (!form.is_turned) turn(form);
  form.has_thread_rows = true;
}

void replace(Contraction& form, const Substitution& values) {
  const Facts facts = form.facts();
  map_expressions(form, [&](const Expr& expr) { return facts.simplify(substitute(expr, values)); });
}

bool pads_only_outside(const Contraction& form, const PaddedRead& read) {
  Facts facts = form.facts();
  facts.assume(in_bounds(read.place->buffer, indices_of(read.place)));
  return facts.proves(read.condition);
}

std::optional<size_t> dimension_along(const Expr& place, const Var& var) {
  const std::vector<Expr> indices = indices_of(place);
  std::optional<size_t> found;
  for (size_t d = 0; d < indices.size(); ++d) {
    if (!uses(indices[d], var)) continue;
    const std::optional<Affine> index = affine_in(indices[d], var);
    if (found || !index || index->coefficient != 1) return std::nullopt;
    found = d;
  }
  return found;
}

FactorShape shape_of(const Contraction& form, size_t side) {
  const Expr& factor = form.factors[side];
  std::optional<bool> is_depth_last;
  visit(factor, [&](const Expr& node) {
    if (node->op != Op::Place || !uses(node, form.sides[side].var) || !uses(node, form.depth.var)) return;
    const std::vector<Expr> indices = indices_of(node);
    for (size_t d = indices.size(); !is_depth_last && d-- > 0;) {
      if (uses(indices[d], form.sides[side].var)) {
        is_depth_last = false;
      } else if (uses(indices[d], form.depth.var)) {
        is_depth_last = true;
      }
    }
  });
  // Flat patches are cut into runs of any length, along which the other factor's rows could not start aligned.
  if (form.has_flat_patches()) is_depth_last = side == form.patches->side;
  if (form.has_thread_rows && side == 0) is_depth_last = true;
  FactorShape shape{{}, {form.sides[side], form.depth}, is_depth_last.value_or(true)};
  if (!shape.is_depth_last) std::swap(shape.matrix[0], shape.matrix[1]);
  for (const Counters& counters : {form.batch, form.taps}) {
    std::copy_if(counters.begin(), counters.end(), std::back_inserter(shape.layers),
                 [&](const Counter& counter) { return uses(factor, counter.var); });
  }
  return shape;
}

bool moves_as_vectors(const Contraction& form, size_t side) {
  const int64_t lanes = 8 / bytes(form.operand());
  const Counter along = shape_of(form, side).matrix[1];
  const Var run = make_var("run");
  const Var lane = make_var("lane");
  Facts facts = form.facts();
  facts.bind_range(run, integer(0), ceil_div(along.extent, lanes));
  facts.bind_range(lane, integer(0), integer(lanes));
  return !any_of(facts.simplify(substitute(form.factors[side], {{along.var, run * lanes + lane}})),
                 [&](const Expr& node) {
                   if (node->op != Op::Place || !uses(node, lane)) return false;
                   const std::vector<Expr> indices = indices_of(node);
                   return dimension_along(node, lane) != indices.size() - 1 ||
                          !facts.divides(lanes, substitute(indices.back(), {{lane, integer(0)}})) ||
                          !facts.divides(lanes, node->buffer->shape.back());
                 });
}

Expr count_of(const Counters& counters) {
  Expr count = integer(1);
  for (const Counter& counter : counters) count = count * counter.extent;
  return count;
}

void take_apart(const Expr& number, const Counters& counters, Substitution& values) {
  std::vector<Expr> extents(counters.size());
  std::ranges::transform(counters, extents.begin(), &Counter::extent);
  const std::vector<Expr> digits = digits_of(number, extents);
  for (size_t i = 0; i < counters.size(); ++i) values[counters[i].var] = digits[i];
}

std::optional<Contraction> as_contraction(const FusedSum& sum, bool has_tma) {
  Substitution values;
  const std::optional<Counters> axes = counters_for(sum.axes, values);
  const std::optional<Counters> summed = counters_for(sum.summed, values);
  if (!axes || !summed || summed->empty()) return std::nullopt;
  Contraction form;
  form.batch = *axes;
  form.taps = *summed;
  form.total = sum.total;
  form.results = sum.results;
  // A sum whose length differs between results has no common depth.
  for (const Axis& axis : sum.summed) {
    if (axis->extent->reads_memory || substitute(axis->extent, values) != axis->extent) return std::nullopt;
  }
  if (!find_factors(form, sum.term)) return std::nullopt;
  replace(form, values);
  split_shared_axes(form);
  drop_unit_dimensions(form);

  std::array<Counters, 2> own;
  bool first_is_innermost = false;
  for (const Counter& axis : form.batch) {
    const bool in_first = uses(form.factors[0], axis.var);
    if (in_first == uses(form.factors[1], axis.var)) continue;
    own[in_first ? 0 : 1].push_back(axis);
    first_is_innermost = in_first;
  }
  if (own[0].empty() || own[1].empty()) return std::nullopt;
  if (first_is_innermost) {
    std::swap(own[0], own[1]);
    std::swap(form.factors[0], form.factors[1]);
  }

  order_taps(form);
  for (size_t side = 0; has_tma && side < 2 && !form.patches; ++side) detect_patches(form, side, own[side]);
  if (has_tma && is_better_turned(form, own)) {
    std::swap(own[0], own[1]);
    turn(form);
  }
  for (size_t side = 0; side < 2; ++side) {
    const bool is_pixels = form.patches ? form.patches->side == side : form.is_turned && side == 0;
    const Kind kind{[](Contraction& of) -> Counters& { return of.batch; },
                    [side](Contraction& of) -> Counter& { return of.sides[side]; },
                    [=](int64_t length) { return !is_pixels && length >= 128; }};
    choose_tiled(form, kind, own[side]);
  }
  const Kind kind{[](Contraction& of) -> Counters& { return of.taps; },
                  [](Contraction& of) -> Counter& { return of.depth; },
                  [&](int64_t length) { return !form.patches && (length >= 128 || length % 32 == 0); }};
  choose_tiled(form, kind, form.patches && form.patches->in_place ? Counters{form.taps.back()} : form.taps);
  return pays(form) ? std::optional(form) : std::nullopt;
}

}  // namespace tw::te
