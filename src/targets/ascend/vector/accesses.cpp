#include "targets/ascend/vector/accesses.h"

#include <algorithm>

#include "ir/walk.h"
#include "support/arithmetic.h"

namespace tw::ascend {
namespace {

Expr flat_offset(const Expr& element, const Facts& facts) {
  Expr offset = integer(0);
  for (size_t k = 0; k < element->buffer->strides.size(); ++k) {
    offset = offset + cast(DType::I32, element->args[k]) * element->buffer->strides[k];
  }
  return facts.simplify(offset);
}

Expr at_origin(const Expr& expr, const ElementLoop& loop) {
  Substitution zeros;
  for (const Var& var : loop.vars) zeros[var] = integer(0);
  return substitute(expr, zeros);
}

Region region_swept(const Expr& element, const ElementLoop& loop, const Facts& inside) {
  Region region = Region::whole(element->buffer);
  for (size_t k = 0; k < region.corner.size(); ++k) {
    const int64_t size = region.extents[k];
    const std::optional<LinearIndex> index = linear_in(cast(DType::I32, element->args[k]), loop.vars);
    if (index && std::ranges::all_of(index->steps, [](int64_t step) { return step >= 0; })) {
      int64_t extent = 1;
      for (size_t d = 0; d < loop.box.size(); ++d) extent += index->steps[d] * (loop.box[d].most - 1);
      region.corner[k] = index->base;
      region.extents[k] = std::clamp<int64_t>(size - as_int(index->base).value_or(0), 1, extent);
      // Past the end of a row, the region would seem to reach into the next buffer.
      if (k + 1 < region.corner.size() || inside.range(index->base).high <= size - region.extents[k]) continue;
    }
    const Interval range = inside.range(element->args[k]);
    const int64_t low = std::clamp<int64_t>(range.low, 0, size - 1);
    region.corner[k] = integer(low);
    region.extents[k] = std::clamp(range.high, low, size - 1) - low + 1;
  }
  return region;
}

/// Separate bits may be joined by either operation.
void collect_or_terms(const Expr& expr, std::vector<Expr>& terms) {
  if (expr->op != Op::BitOr && expr->op != Op::Add) {
    terms.push_back(expr);
    return;
  }
  for (const Expr& side : expr->args) collect_or_terms(side, terms);
}

/// The condition and the position of a term that is one bit.
std::optional<std::pair<Expr, int64_t>> as_single_bit(const Expr& term) {
  if (term->op == Op::Cast && term->args[0]->dtype == DType::Bool) return std::pair(term->args[0], 0);
  if (term->op != Op::Shl && term->op != Op::Mul) return std::nullopt;
  const auto lowest_bit = as_single_bit(term->args[0]);
  for (int64_t position = 1; lowest_bit && lowest_bit->second == 0 && position < 8; ++position) {
    if (is_int(term->args[1], term->op == Op::Shl ? position : int64_t{1} << position)) {
      return std::pair(lowest_bit->first, position);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Lanes> lanes_in_place(const Expr& element, const ElementLoop& loop, const Facts& inside) {
  if (!in_unified(element->buffer)) return std::nullopt;
  const std::optional<LinearIndex> offset = linear_in(flat_offset(element, inside), loop.vars);
  const int64_t block = block_elements(element->buffer->dtype);
  if (!offset || !inside.divides(block, offset->base)) return std::nullopt;
  bool is_last = true;
  for (size_t d = loop.vars.size(); d-- > 0;) {
    const int64_t step = offset->steps[d];
    if (step == 0) continue;
    if (is_last ? step != 1 : step < 0 || step % block != 0) return std::nullopt;
    is_last = false;
  }
  return Lanes{inside.simplify(at_origin(with_mask(element, {}), loop)), offset->steps,
               region_swept(element, loop, inside)};
}

bool is_one_to_one(const Expr& element, const ElementLoop& loop) {
  std::vector<bool> is_known(loop.vars.size());
  for (const Expr& expr : indices_of(element)) {
    const std::optional<LinearIndex> index = linear_in(expr, loop.vars);
    if (!index) continue;
    int64_t reach = 0;
    bool nests = true;
    for (size_t d = loop.vars.size(); d-- > 0;) {
      const int64_t step = std::abs(index->steps[d]);
      nests = nests && (step == 0 || step > reach);
      reach += step * (loop.box[d].most - 1);
    }
    for (size_t d = 0; nests && d < loop.vars.size(); ++d) is_known[d] = is_known[d] || index->steps[d] != 0;
  }
  return std::ranges::count(is_known, false) == 0;
}

std::optional<Expr> first_of_run(const Expr& index, const ElementLoop& loop) {
  const std::optional<LinearIndex> linear = index->dtype == DType::I32 ? linear_in(index, loop.vars) : std::nullopt;
  if (!linear) return std::nullopt;
  int64_t inner = 1;
  for (size_t d = loop.vars.size(); d-- > 0;) {
    if (!uses(index, loop.vars[d])) continue;
    // Temporaries never pad rows of whole blocks of bytes.
    if (linear->steps[d] != inner || (inner > 1 && inner % kBlockBytes != 0)) return std::nullopt;
    inner *= loop.box[d].most;
  }
  return linear->base;
}

GatherPlan plan_gather(const Expr& element, const ElementLoop& loop, const Facts& inside, bool is_npu) {
  const Buffer& tile = element->buffer;
  const int64_t size = bytes(tile->dtype);
  std::vector<Expr> corner = indices_of(element);
  for (size_t k = 0; k < corner.size(); ++k) {
    const bool aligned = inside.divides(block_elements(tile->dtype), tile->strides[k]);
    if (!aligned || loop.varies(corner[k])) corner[k] = integer(0);
  }
  const Lanes source{place(tile, corner), {}, region_swept(element, loop, inside)};
  const Expr offset = inside.simplify(flat_offset(element, inside) - flat_offset(source.start, inside));

  // The dialect's tables hold byte offsets already, which it requires to be aligned.
  Expr table;
  visit(offset, [&](const Expr& part) {
    const bool divides = part->op == Op::FloorDiv && is_int(part->args[1], size);
    if (is_npu && divides && !loop.varies(inside.simplify(offset - part))) table = part;
  });
  Expr entry;
  visit(table ? table : integer(0), [&](const Expr& part) {
    if (part->op == Op::Load && part->dtype == DType::U32) entry = cast(DType::I32, part);
  });
  if (entry) {
    const Expr base = inside.simplify((offset - table) * size + table->args[0] - entry);
    if (!loop.varies(base)) return {source, entry, base};
  }

  // What does not vary goes into the base, so that the offsets may be the same each time that the loop runs.
  if (!offset->reads_memory) {
    const Expr first = inside.simplify(at_origin(offset, loop));
    const int64_t low = inside.range(offset - first).low;
    if (low > -capacity_of(Bank::Unified) && (low == 0 || inside.proves(le(0, first + low)))) {
      return {source, inside.simplify((offset - first - low) * size), inside.simplify((first + low) * size)};
    }
  }
  return {source, inside.simplify(offset * size), integer(0)};
}

std::optional<Lanes> packed_bits(const Expr& element, const Expr& bit, const ElementLoop& loop, const Facts& inside) {
  if (element->buffer->dtype != DType::U8 || !in_unified(element->buffer) || loop.vars.empty()) return std::nullopt;
  const std::optional<LinearIndex> position =
      linear_in(inside.simplify(flat_offset(element, inside) * 8 + cast(DType::I32, bit)), loop.vars);
  if (!position || position->steps.back() != 1 || !inside.divides(kBlockBytes * 8, position->base)) return std::nullopt;
  return Lanes{inside.simplify(at_origin(with_mask(element, {}), loop)), position->steps,
               region_swept(element, loop, inside)};
}

std::optional<ElementLoop> as_packed_comparison(const ElementLoop& loop, const Facts& inside) {
  const Assignment& only = loop.assignments[0];
  if (loop.assignments.size() != 1 || only.atomic || only.value->dtype != DType::U8 || loop.vars.empty() ||
      !is_true(mask_of(only.place))) {
    return std::nullopt;
  }
  std::vector<Expr> terms;
  collect_or_terms(only.value, terms);
  std::vector<Expr> conditions(8);
  for (const Expr& term : terms) {
    if (const auto bit = as_single_bit(term)) conditions[bit->second] = bit->first;
  }
  if (terms.size() != 8 || std::ranges::count(conditions, Expr()) != 0) return std::nullopt;

  const Var& column = loop.vars.back();
  const Expr condition = rewrite(conditions[0], [&](const Expr& part) {
    if (part->op != Op::Place) return part;
    std::vector<Expr> indices = indices_of(part);
    indices.back() = substitute(indices.back(), {{column, integer(0)}}) + column;
    return place(part->buffer, std::move(indices), mask_of(part));
  });
  for (int64_t bit = 0; bit < 8; ++bit) {
    if (inside.simplify(substitute(condition, {{column, column * 8 + bit}})) != conditions[bit]) return std::nullopt;
  }
  ElementLoop result = loop.with({{substitute(only.place, {{column, column / 8}}), condition}});
  result.box.back() = {loop.box.back().count * 8, loop.box.back().most * 8, true};
  return result;
}

std::optional<ElementLoop> over_destination(const ElementLoop& loop, const Assignment& assignment, const Facts& facts) {
  const Buffer& tile = assignment.place->buffer;
  const int64_t block = block_elements(tile->dtype);
  std::vector<Expr> indices = indices_of(assignment.place);
  size_t row = indices.size() - 1;
  while (row > 0 && is_int(tile->shape[row], 1) && is_int(tile->strides[row - 1], 1)) --row;
  ElementLoop result{{}, {}, {}, loop.span};
  Substitution points;
  Expr covered = boolean(true);
  for (size_t k = 0; k < indices.size(); ++k) {
    if (k < row && !facts.divides(block, tile->strides[k])) return std::nullopt;
    const std::optional<LinearIndex> index = linear_in(cast(DType::I32, indices[k]), loop.vars);
    if (!index) return std::nullopt;
    const auto moves = [](int64_t step) { return step != 0; };
    if (std::ranges::count_if(index->steps, moves) > 1) return std::nullopt;
    const size_t d = std::ranges::find_if(index->steps, moves) - index->steps.begin();
    const bool is_fixed = d == loop.vars.size();
    if (is_fixed && k != row) continue;
    if (!is_fixed && points.contains(loop.vars[d])) return std::nullopt;

    const Var var = make_var(is_fixed ? "column" : loop.vars[d]->name);
    const Extent extent = is_fixed ? Extent::of(1) : loop.box[d];
    const int64_t step = is_fixed ? 1 : index->steps[d];
    result.vars.push_back(var);
    if (k != row) {
      result.box.push_back(extent);
      points[loop.vars[d]] = step > 0 ? var : extent.count - 1 - var;
      indices[k] = index->base + points[loop.vars[d]] * step;
      continue;
    }
    const int64_t gap = std::abs(step);
    const Expr low = step > 0 ? index->base : index->base + (extent.count - 1) * step;
    const Expr lead = facts.simplify(low % block);
    const Expr count = facts.simplify(lead + (extent.count - 1) * gap + 1);
    result.box.push_back(is_fixed ? Extent::of(block)
                                  : Extent{count, facts.range(lead).high + (extent.most - 1) * gap + 1, true});
    indices[k] = low / block * block + var;
    covered = is_fixed ? eq(var, lead) : both(le(lead, var), eq((var - lead) % gap, 0));
    const Expr rising = maximum(var - lead, 0) / gap;
    if (!is_fixed) points[loop.vars[d]] = step > 0 ? rising : extent.count - 1 - rising;
  }
  if (points.size() != loop.vars.size()) return std::nullopt;
  result.assignments = {{place(tile, indices, both(covered, substitute(mask_of(assignment.place), points))),
                         substitute(assignment.value, points)}};
  return result;
}

}  // namespace tw::ascend
