#include "targets/ascend/cube/fractals.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/ascend/cube/moves.h"
#include "targets/ascend/hardware.h"

namespace tw::ascend {

Fractals::Fractals(const Buffer& tile, bool is_transposed) {
  std::vector<int64_t> shape = tile_shape(tile);
  const bool holds_sums = tile->bank == Bank::L0C;
  // Products of int8 fill whole squares' columns.
  const int64_t side = square_side(holds_sums && tile->dtype == DType::I32 ? DType::I8 : tile->dtype);
  const int64_t rows = round_up(shape[shape.size() - 2], holds_sums ? kFractalRows : side);
  block_columns_ = holds_sums ? kFractalRows : fractal_columns(tile->dtype);
  blocks_ = round_up(shape.back(), side) / block_columns_;
  has_strips_ = is_transposed && block_columns_ < kFractalRows;
  strip_rows_ = has_strips_ ? kFractalRows : rows;
  shape.resize(shape.size() - 2);
  shape.insert(shape.end(), {rows / strip_rows_, blocks_, strip_rows_, block_columns_});
  storage_ = make_tile_in(tile->bank, tile->name, tile->dtype, shape, tile->span);
}

int64_t Fractals::column_step() const { return strip_rows_ / kFractalRows; }

Expr Fractals::at(const Region& region, const Expr& row, const Expr& column) const {
  std::vector<Expr> indices(region.corner.begin(), region.corner.end() - 2);
  const Expr y = region.corner[indices.size()] + row;
  const Expr block = (region.corner.back() + column) / block_columns_;
  indices.insert(indices.end(),
                 {has_strips_ ? y / strip_rows_ : integer(0), block, has_strips_ ? y % strip_rows_ : y, integer(0)});
  return place(storage_, std::move(indices));
}

Region Fractals::under(const Region& region, int64_t granule) const {
  Region box = Region::whole(storage_);
  const size_t strips = region.corner.size() - 2;
  const std::vector<Expr> first = indices_of(at(region, integer(0), integer(0)));
  const auto narrow = [&](size_t d, int64_t extent) {
    box.corner[d] = first[d];
    box.extents[d] = std::min(box.extents[d], extent);
  };
  for (size_t d = 0; d < strips; ++d) narrow(d, 1);
  narrow(strips + 1, ceil_div(round_up(columns_of(region), granule), block_columns_));
  if (!has_strips_) narrow(strips + 2, round_up(rows_of(region), granule));
  return box;
}

Stmt zero_runs(const Expr& start, int64_t repeats, const Expr& length, const Expr& gap, const Region& written,
               const Span& span) {
  // The instruction has no 8-bit form, and zero is the same in every type.
  const Buffer& tile = start->buffer;
  std::vector<Expr> shape = tile->shape;
  std::vector<Expr> indices = indices_of(start);
  shape.back() = shape.back() * bits(tile->dtype) / 16;
  indices.back() = indices.back() * bits(tile->dtype) / 16;
  const Buffer words = make_view(tile, tile->name + "_words", DType::I16, std::move(shape));
  return pipe_call(
      tile->bank == Bank::L1 ? Pipe::Mte2 : Pipe::Mte1, "InitConstValue",
      {value(place(words, std::move(indices))),
       structure("InitConstValueParams<int16_t>", {integer(repeats), length, gap, integer(0, DType::I16)})},
      {}, {written}, span);
}

}  // namespace tw::ascend
