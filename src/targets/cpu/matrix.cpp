#include "targets/cpu/matrix.h"

#include <algorithm>

namespace tw::cpu {

Matrix Matrix::of(const Region& region) { return {region, region.extents.size() - 2, region.extents.size() - 1}; }

Matrix Matrix::transposed(bool really) const { return really ? Matrix{region, column_axis, row_axis} : *this; }

Matrix Matrix::part(const Expr& row, const Expr& column, int64_t rows, int64_t columns) const {
  Matrix result = *this;
  result.region.corner = indices_of(at(row, column));
  result.region.extents[row_axis] = rows;
  result.region.extents[column_axis] = columns;
  return result;
}

Expr Matrix::at(const Expr& row, const Expr& column, const Expr& mask) const {
  std::vector<Expr> indices = region.corner;
  const auto move = [&](Expr& index, const Expr& by) {
    index = by->op == Op::Ramp ? ramp(index + by->args[0], by->args[1], by->lanes) : index + by;
  };
  move(indices[row_axis], row);
  move(indices[column_axis], column);
  return place(region.buffer, indices, mask);
}

Expr Matrix::exists(const Expr& row, const Expr& column) const {
  if (!is_global() && std::ranges::none_of(region.ends, [](const Expr& end) { return bool(end); }))
    return boolean(true);
  std::vector<Expr> offsets(region.corner.size(), integer(0));
  offsets[row_axis] = row;
  offsets[column_axis] = column;
  return mask_of(region.at(offsets));
}

Expr Matrix::all_exist() const {
  return both(exists(integer(0), integer(0)), exists(integer(rows() - 1), integer(columns() - 1)));
}

Expr Matrix::starts_in_time() const {
  Expr result = boolean(true);
  for (const size_t axis : {row_axis, column_axis}) {
    if (is_global()) result = both(result, lt(region.corner[axis], region.buffer->shape[axis]));
    if (region.ends[axis]) result = both(result, lt(region.corner[axis], region.ends[axis]));
  }
  return result;
}

Expr Matrix::read(const Expr& row, const Expr& column, const Expr& wanted) const {
  return load(at(row, column, both(exists(row, column), wanted)));
}

}  // namespace tw::cpu
