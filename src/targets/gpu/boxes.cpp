#include "targets/gpu/boxes.h"

#include <algorithm>

#include "analysis/linear.h"
#include "analysis/sum.h"
#include "ir/walk.h"

namespace tw::gpu {
namespace {

/// Guesses how far each of `dimensions` runs before it starts again, as `row` counts up to `rows`.
void guess_extents(Region& box, const std::vector<size_t>& dimensions, const Var& row, int64_t rows,
                   const Facts& facts) {
  int64_t unit = 1;
  for (size_t k = dimensions.size(); k-- > 0;) {
    const auto at = [&](int64_t value) { return substitute(box.corner[dimensions[k]], {{row, integer(value)}}); };
    const int64_t left = rows / unit;
    int64_t extent = k == 0 ? left : 1;
    while (extent < left && (left % extent != 0 || !facts.proves(eq(at(extent * unit), at(0))))) ++extent;
    box.extents[dimensions[k]] = extent;
    unit *= extent;
  }
}

}  // namespace

std::optional<Region> box_accessed_by(const Stmt& loop, const Expr& access, const Facts& facts) {
  const Parallel& parallel = *as<Parallel>(loop);
  const size_t rank = access->buffer->shape.size();
  if (parallel.vars.size() != 2 || rank < 2) return std::nullopt;
  const Var& row = parallel.vars[0];
  const Var& column = parallel.vars[1];
  const std::optional<int64_t> rows = as_int(parallel.extents[0]);
  const std::optional<int64_t> columns = as_int(parallel.extents[1]);
  const bool is_fixed =
      !any_of(parallel.body, [&](const Stmt& inner) { return uses_any(access, defined_vars(inner)); });
  if (!is_fixed || rows < 1 || columns < 1 || row->dtype != DType::I32) return std::nullopt;

  Region box{access->buffer, indices_of(access), std::vector<int64_t>(rank, 1), std::vector<Expr>(rank)};
  if (std::ranges::any_of(box.corner, [](const Expr& index) { return index->reads_memory; })) return std::nullopt;
  std::vector<size_t> dimensions;
  for (size_t d = 0; d + 1 < rank; ++d) {
    if (uses(box.corner[d], column)) return std::nullopt;
    if (uses(box.corner[d], row)) dimensions.push_back(d);
  }
  const std::optional<Affine> last = affine_in(box.corner.back(), column);
  if (dimensions.empty() || !last || last->coefficient != 1 || uses(last->base, row)) return std::nullopt;
  box.corner.back() = last->base;
  box.extents.back() = *columns;
  guess_extents(box, dimensions, row, *rows, facts);

  // The guess is proved with a variable for each digit of the row.
  Facts inside = facts.inside(loop, parallel.body);
  std::vector<Var> digits(rank);
  Expr number = integer(0);
  for (const size_t d : dimensions) {
    digits[d] = dimensions.size() == 1 ? row : make_var("digit");
    if (digits[d] != row) inside.bind_range(digits[d], integer(0), integer(box.extents[d]));
    number = number * box.extents[d] + digits[d];
  }
  const auto by_digits = [&](const Expr& expr) {
    return dimensions.size() == 1 ? expr : inside.simplify(substitute(expr, {{row, number}}));
  };
  std::vector<Expr> indices = indices_of(access);
  for (const size_t d : dimensions) {
    indices[d] = by_digits(indices[d]);
    const std::optional<Affine> index = affine_in(indices[d], digits[d]);
    if (!index || index->coefficient != 1 ||
        std::ranges::any_of(dimensions, [&](size_t other) { return uses(index->base, digits[other]); }))
      return std::nullopt;
    box.corner[d] = index->base;
  }
  const Expr mask = by_digits(mask_of(access));
  const Expr bounds = inside.simplify(in_bounds(box.buffer, indices));
  inside.assume(bounds);
  return mask == bounds || inside.proves(mask) ? std::optional(box) : std::nullopt;
}

std::optional<Copy> as_box_copy(const Stmt& stmt, const Facts& facts) {
  if (const auto* copy = as<Copy>(stmt)) return *copy;
  const auto* loop = as<Parallel>(stmt);
  const auto* store = loop != nullptr && loop->body.size() == 1 ? as<Store>(loop->body[0]) : nullptr;
  if (store == nullptr || store->value->op != Op::Load) return std::nullopt;
  const Buffer& tile = store->place->buffer;
  const Expr& source = store->value->args[0];
  const Expr& fallback = store->value->args[1];
  if (tile->scope != Scope::Shared || tile->shape != loop->extents || store->place != place(tile, loop->vars) ||
      source->buffer->scope != Scope::Global || !is_constant(fallback))
    return std::nullopt;
  const std::optional<Region> box = box_accessed_by(stmt, source, facts);
  return box ? std::optional(Copy{*box, Region::whole(tile), fallback}) : std::nullopt;
}

std::optional<std::vector<int64_t>> extents_of_rows(const Region& box, int64_t rows) {
  std::vector<int64_t> extents = box.extents;
  for (size_t d = extents.size() - 1; d-- > 0;) {
    if (rows % extents[d] != 0 && extents[d] % rows != 0) return std::nullopt;
    extents[d] = std::min(extents[d], rows);
    rows /= extents[d];
  }
  return rows == 1 ? std::optional(extents) : std::nullopt;
}

}  // namespace tw::gpu
