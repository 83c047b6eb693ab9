#include "targets/ascend/cube/transfers.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ascend/hardware.h"

namespace tw::ascend {
namespace {

/// The most that a stride in elements of `Nd2NzParams` holds.
constexpr int64_t kMaxLoadPitch = 65535;

/// Offsets from a region's corner: `first <= offset < end`.
struct Stretch {
  Expr first;
  Expr end;

  [[nodiscard]] Expr count() const { return end - first; }
};

/// The part of a global region that exists, as a matrix.
class ClippedMatrix {
 public:
  ClippedMatrix(const Region& global, const Region& tile, int64_t block_columns, const Facts& facts)
      : global_(global), axes_(matrix_axes(global, tile)) {
    rows = columns = {integer(0), integer(1)};
    is_whole = has_any = boolean(true);
    for (size_t d = 0; d < global.extents.size(); ++d) {
      const Expr& corner = global.corner[d];
      // Columns that do not start a block were proved not to be negative before the cores were split.
      const bool starts_inside =
          facts.proves(le(0, corner)) || (d == axes_.columns && !facts.divides(block_columns, corner));
      const Expr start = starts_inside && corner->dtype == DType::I32 ? corner : cast(DType::I64, corner);
      const Expr& size = global.buffer->shape[d];
      const Expr left = (global.ends[d] ? minimum(size, maximum(global.ends[d], 0)) : size) - start;
      const auto clamped = [&](const Expr& offset) {
        return facts.simplify(cast(DType::I32, maximum(minimum(offset, global.extents[d]), 0)));
      };
      const Stretch stretch{starts_inside ? integer(0) : clamped(0 - start), clamped(left)};
      is_whole = both(is_whole, both(starts_inside ? boolean(true) : le(0, corner), le(global.extents[d], left)));
      has_any = both(has_any, lt(stretch.first, stretch.end));
      if (d == axes_.rows) rows = stretch;
      if (d == axes_.columns) columns = stretch;
    }
    is_whole = facts.simplify(is_whole);
    has_any = facts.simplify(has_any);
    pitch = axes_.rows ? global.buffer->strides[*axes_.rows] : integer(columns_of(tile));
  }

  [[nodiscard]] Expr at(const Expr& row, const Expr& column) const {
    std::vector<Expr> indices = global_.corner;
    if (axes_.rows) indices[*axes_.rows] = indices[*axes_.rows] + row;
    if (axes_.columns) indices[*axes_.columns] = indices[*axes_.columns] + column;
    return place(global_.buffer, std::move(indices));
  }

  Stretch rows;
  Stretch columns;
  Expr is_whole;
  Expr has_any;
  Expr pitch;

 private:
  const Region& global_;
  MatrixAxes axes_;
};

/// How many rows of a slice of a tile exist.
Expr existing_rows(const Region& tile) {
  const size_t rows = tile.corner.size() - 2;
  Expr count = integer(rows_of(tile));
  if (tile.ends[rows])
    count = cast(DType::I32,
                 maximum(minimum(tile.ends[rows], tile.corner[rows] + count), tile.corner[rows]) - tile.corner[rows]);
  std::vector<Expr> offsets(tile.corner.size(), integer(0));
  return select(mask_of(tile.at(offsets)), count, integer(0));
}

class OperandLoader {
 public:
  OperandLoader(const Move& move, const Fractals& tile, const Facts& facts, const Span& span)
      : move_(move),
        tile_(tile),
        facts_(facts),
        span_(span),
        source_(move.source, move.destination, tile.block_columns(), facts) {}

  [[nodiscard]] Block run() const {
    const Expr room = facts_.simplify(existing_rows(move_.destination));
    const Stretch present{source_.rows.first, facts_.simplify(minimum(source_.rows.end, room))};
    const Expr has_any = is_int(room, rows_of(move_.destination))
                             ? source_.has_any
                             : both(source_.has_any, lt(present.first, present.end));
    Block partial = zero_operand(move_.destination, tile_, facts_, span_);
    append(partial, branch_on(has_any, load(present, source_.columns), {}, span_));
    const Stretch rows{integer(0), integer(rows_of(move_.destination))};
    const Stretch columns{integer(0), integer(columns_of(move_.destination))};
    return branch_on(both(source_.is_whole, eq(room, rows.end)), load(rows, columns), std::move(partial), span_);
  }

 private:
  [[nodiscard]] Block load(const Stretch& rows, const Stretch& columns) const {
    const Var row = make_var("row");
    const Stmt one_row = call(1, {row, row + 1}, columns, integer(columns_of(move_.destination)));
    const Expr fits = facts_.simplify(both(le(1, source_.pitch), le(source_.pitch, kMaxLoadPitch)));
    return branch_on(fits, {tile_.has_strips() ? load_strips(rows, columns) : call(1, rows, columns, source_.pitch)},
                     {make_stmt(For{row, rows.first, rows.end, {one_row}, LoopKind::Share}, span_)}, span_);
  }

  [[nodiscard]] Stmt load_strips(const Stretch& rows, const Stretch& columns) const {
    const Expr top = cast(DType::I32, move_.destination.corner[move_.destination.corner.size() - 2]);
    const int64_t count = as_int(rows.count()).value_or(1);
    const int64_t widest = std::max(as_int(source_.pitch).value_or(kMaxLoadPitch), strip_columns());
    if (count % kFractalRows == 0 && facts_.divides(kFractalRows, top + rows.first) &&
        widest <= kMaxLoadPitch / kFractalRows) {
      return call(count / kFractalRows, {rows.first, rows.first + kFractalRows}, columns, source_.pitch);
    }
    const Var strip = make_var("strip");
    const Expr first = strip * kFractalRows - top;
    const Stmt one =
        call(1, {maximum(first, rows.first), minimum(first + kFractalRows, rows.end)}, columns, source_.pitch);
    return make_stmt(
        For{strip, (top + rows.first) / kFractalRows, ceil_div(top + rows.end, kFractalRows), {one}, LoopKind::Share},
        span_);
  }

  [[nodiscard]] int64_t strip_columns() const { return tile_.blocks() * tile_.block_columns(); }

  [[nodiscard]] Stmt call(int64_t strips, const Stretch& rows, const Stretch& columns, const Expr& pitch) const {
    const int64_t strip_rows = strips > 1 ? kFractalRows : 0;
    const Expr narrow_pitch = cast(DType::I32, pitch);
    return pipe_call(
        Pipe::Mte2, "DataCopy",
        {value(tile_.at(move_.destination, rows.first, columns.first)), value(source_.at(rows.first, columns.first)),
         structure("Nd2NzParams",
                   {integer(strips), rows.count(), columns.count(), narrow_pitch * strip_rows, narrow_pitch,
                    integer(tile_.strip_rows()), integer(1), integer(strip_columns() * strip_rows)})},
        {move_.source}, {tile_.under(move_.destination)}, span_);
  }

  const Move& move_;
  const Fractals& tile_;
  const Facts& facts_;
  const Span& span_;
  ClippedMatrix source_;
};

}  // namespace

Block zero_operand(const Region& region, const Fractals& tile, const Facts& facts, const Span& span) {
  const int64_t blocks = ceil_div(columns_of(region), tile.block_columns());
  const Expr rows = facts.simplify(existing_rows(region));
  const auto zero = [&](const Expr& row, int64_t runs, const Expr& length, const Expr& gap) {
    return zero_runs(tile.at(region, row, integer(0)), runs, length, gap, tile.under(region), span);
  };
  if (!tile.has_strips())
    return branch_on(lt(0, rows), {zero(integer(0), blocks, rows, tile.strip_rows() - rows)}, {}, span);
  if (rows == region.buffer->shape[region.extents.size() - 2] && blocks == tile.blocks()) {
    return {zero(integer(0), 1, integer(round_up(rows_of(region), kFractalRows) * blocks), integer(0))};
  }
  const Var row = make_var("row");
  return {make_stmt(
      For{row, integer(0), rows, {zero(row, blocks, integer(1), integer(kFractalRows - 1))}, LoopKind::Share}, span)};
}

Block load_operand(const Move& move, const Fractals& tile, const Facts& facts, const Span& span) {
  return OperandLoader(move, tile, facts, span).run();
}

Block store_sums(const Move& move, const Fractals& tile, const Facts& facts, const Span& span) {
  const ClippedMatrix target(move.destination, move.source, kFractalRows, facts);
  const DType dtype = move.destination.buffer->dtype;
  const auto& [top, bottom] = target.rows;
  const auto& [left, right] = target.columns;
  std::vector<std::pair<std::string, std::string>> options;
  if (move.rectifies) options.emplace_back("reluEn", "true");
  if (dtype == DType::F16) options.emplace_back("quantPre", "QuantMode_t::F322F16");
  if (dtype == DType::BF16) options.emplace_back("quantPre", "QuantMode_t::F322BF16");
  const PipeArgument parameters = with_fields("FixpipeParamsV220",
                                              {{"nSize", right - left},
                                               {"mSize", bottom - top},
                                               {"srcStride", integer(tile.strip_rows())},
                                               {"dstStride", target.pitch}},
                                              options);
  Block calls{pipe_call(Pipe::Fix, "Fixpipe",
                        {value(target.at(top, left)), value(tile.at(move.source, top, left)), parameters},
                        {tile.under(move.source)}, {move.destination}, span)};
  if (move.adds) {
    calls.insert(calls.begin(),
                 pipe_call(Pipe::Fix, fmt::format("SetAtomicAdd<{}>", type_name(dtype)), {}, {}, {}, span));
    calls.push_back(pipe_call(Pipe::Fix, "SetAtomicNone", {}, {}, {}, span));
  }
  return branch_on(target.has_any, std::move(calls), {}, span);
}

}  // namespace tw::ascend
