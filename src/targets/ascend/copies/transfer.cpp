#include "targets/ascend/copies/transfer.h"

#include <algorithm>

#include "support/error.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/copies/tiles.h"

namespace tw::ascend {
namespace {

constexpr int64_t kMaxRuns = 4095;
constexpr int64_t kMaxGapBytes = UINT32_MAX;

/// A squeezed dimension of a transfer, or several that follow each other in both memories.
struct TransferAxis {
  /// The outermost of them, among the squeezed dimensions.
  size_t position = 0;
  int64_t extent = 1;
  Expr count = integer(1);
  Expr global_stride = integer(1, DType::I64);
  int64_t tile_stride = 1;
  /// All of its extent is copied.
  bool whole = true;
  bool merged = false;
};

class Transfer {
 public:
  /// Copies `window`, which is not empty. The runs of a store start at `tile`'s corner, wherever the window does.
  Transfer(Region global, Region tile, bool loads, Window window, Facts facts)
      : global_(std::move(global)),
        tile_(std::move(tile)),
        loads_(loads),
        window_(std::move(window)),
        facts_(std::move(facts)),
        block_(block_elements(tile_.buffer->dtype)) {
    const std::vector<size_t> far = squeezed_dimensions(global_);
    const std::vector<size_t> near = squeezed_dimensions(tile_);
    for (size_t d = far.size(); d-- > 0;) {
      const int64_t extent = tile_.extents[near[d]];
      const Expr count = facts_.simplify(window_.ranges[d].end - window_.ranges[d].begin);
      add_outer({d, extent, count, facts_.simplify(cast(DType::I64, global_.buffer->strides[far[d]])),
                 *as_int(tile_.buffer->strides[near[d]]), is_int(count, extent)});
    }
    if (!axes_.empty() && axes_[0].tile_stride == 1 && facts_.proves(eq(axes_[0].global_stride, 1))) {
      run_ = axes_[0];
      run_dimension_ = near.back();
      axes_.erase(axes_.begin());
    }
  }

  [[nodiscard]] bool has_runs() const { return run_dimension_.has_value(); }

  [[nodiscard]] bool is_aligned() const {
    return facts_.divides(block_, corner_offset(tile_)) &&
           std::ranges::all_of(axes_, [&](const TransferAxis& axis) { return axis.tile_stride % block_ == 0; });
  }

  /// Whether a load may overwrite the rest of the block that a run ends in.
  [[nodiscard]] bool may_round_up() const {
    const bool ends_tile =
        axes_.empty() && tile_.is_whole() && footprint(tile_.buffer) >= footprint(root(tile_.buffer));
    return run_.extent % block_ == 0 || ends_tile || ends_in_padding(tile_, run_dimension_, facts_);
  }

  /// The window that a load writes: the blocks at the ends of its runs are completed with the fallback.
  [[nodiscard]] Window written() const {
    Window wider = window_;
    if (!is_ragged()) return wider;
    OffsetRange& run = wider.ranges.back();
    run = {facts_.simplify(run.begin / block_ * block_), facts_.simplify(ceil_div(run.end, block_) * block_)};
    return wider;
  }

  /// One call for the runs along the longest axis, inside loops over the other axes.
  [[nodiscard]] Block calls(const Expr& fallback, const Span& span) const {
    Cursor at{{}, tile_.squeezed()};
    for (const OffsetRange& range : window_.ranges) at.offsets.push_back(range.begin);
    const Emission emission{*this, fallback, span};
    if (axes_.empty()) return {emission.call(at, integer(1), integer(0), block_)};
    std::vector<TransferAxis> looped = axes_;
    const auto longest = std::ranges::max_element(looped, {}, &TransferAxis::extent);
    const TransferAxis rows = std::move(*longest);
    looped.erase(longest);
    return emission.nest(at, looped, rows);
  }

 private:
  /// Where a call starts, and a box from there that holds all that it copies.
  struct Cursor {
    Offsets offsets;
    std::vector<int64_t> extents;
  };

  struct Emission {
    const Transfer& transfer;
    const Expr& fallback;
    const Span& span;

    /// A loop that takes `step` indices of the axis at a time. Its body is also told how many of them exist.
    [[nodiscard]] Block along(const TransferAxis& axis, int64_t step, Cursor at,
                              const std::function<Block(const Cursor&, const Expr&)>& body) const {
      const Var var = make_var("run");
      const std::vector<int64_t> extents = transfer.tile_.squeezed();
      Expr index = var * step;
      size_t d = axis.position;
      for (int64_t inner = axis.extent; inner > 1; ++d) {
        inner /= extents[d];
        at.offsets[d] = at.offsets[d] + index / inner;
        index = index % inner;
        at.extents[d] = step == 1 ? 1 : extents[d];
      }
      const Expr count = step == 1 ? integer(1) : minimum(axis.count - var * step, step);
      return {make_stmt(For{var, integer(0), ceil_div(axis.count, step), body(at, count)}, span)};
    }

    [[nodiscard]] Block nest(const Cursor& at, std::vector<TransferAxis> looped, const TransferAxis& rows) const {
      if (looped.empty()) return over_rows(at, rows);
      const TransferAxis outer = looped.back();
      looped.pop_back();
      return along(outer, 1, at, [&](const Cursor& inner, const Expr&) { return nest(inner, looped, rows); });
    }

    [[nodiscard]] Block over_rows(const Cursor& at, const TransferAxis& rows) const {
      const int64_t size = bytes(transfer.tile_.buffer->dtype);
      const Expr gap = rows.global_stride - cast(DType::I64, transfer.run_.count);
      const auto together = [&](const Cursor& first, const Expr& count) {
        return Block{call(first, count, gap * size, rows.tile_stride)};
      };
      const auto alone = [&](const Cursor& row, const Expr& count) {
        return Block{call(row, count, integer(0), rows.tile_stride)};
      };
      // Rows may overlap, run backwards or lie gigabytes apart.
      const Expr fits = transfer.facts_.simplify(both(le(0, gap), le(gap, kMaxGapBytes / size)));
      return branch_on(fits, rows.extent <= kMaxRuns ? together(at, rows.count) : along(rows, kMaxRuns, at, together),
                       along(rows, 1, at, alone), span);
    }

    [[nodiscard]] Stmt call(const Cursor& at, const Expr& runs, const Expr& gap_bytes, int64_t pitch) const {
      const Transfer& t = transfer;
      const DType dtype = t.tile_.buffer->dtype;
      Offsets near = at.offsets;
      Expr left = integer(0);
      if (t.is_ragged()) {
        left = t.loads_ ? near.back() % t.block_ : left;
        near.back() = t.loads_ ? near.back() - left : integer(0);
      }
      const auto field = [&](DType type, const Expr& number) { return t.facts_.simplify(cast(type, number)); };
      const Expr blocks = ceil_div(left + t.run_.count, t.block_);
      const Expr far_gap = field(DType::U32, gap_bytes);
      const Expr near_gap = field(DType::U32, is_int(runs, 1) ? integer(0) : pitch / t.block_ - blocks);
      const PipeArgument layout = structure(
          "DataCopyExtParams", {field(DType::U16, runs), field(DType::U32, t.run_.count * bytes(dtype)),
                                t.loads_ ? far_gap : near_gap, t.loads_ ? near_gap : far_gap, integer(0, DType::U32)});
      const PipeArgument global = value(element_at(t.global_, at.offsets));
      const PipeArgument tile = value(element_at(t.tile_, near));
      if (!t.loads_) {
        return pipe_call(Pipe::Mte3, "DataCopyPad", {global, tile, layout}, {touched(t.tile_, at)},
                         {touched(t.global_, at)}, span);
      }
      const Expr right = t.is_ragged() ? blocks * t.block_ - left - t.run_.count : integer(0);
      const Expr filler = t.is_ragged() ? fallback : constant({dtype, 0});
      const PipeArgument padding = structure(fmt::format("DataCopyPadExtParams<{}>", type_name(dtype)),
                                             {boolean(t.is_ragged()), field(DType::U8, left), field(DType::U8, right),
                                              dtype == DType::Bool ? cast(DType::U8, filler) : filler});
      return pipe_call(Pipe::Mte2, "DataCopyPad", {tile, global, layout, padding}, {touched(t.global_, at)},
                       {touched(t.tile_, at)}, span);
    }

    static Region touched(const Region& region, Cursor at) {
      for (size_t d = 0; d < at.offsets.size(); ++d) {
        if (at.extents[d] != 1) at.offsets[d] = integer(0);
      }
      Region part = part_of(region, at.offsets, at.extents);
      part.ends.assign(part.ends.size(), Expr());
      return part;
    }
  };

  /// Whether the last dimension is the run, and may be cut short.
  [[nodiscard]] bool is_ragged() const { return !run_.whole && !run_.merged; }

  void add_outer(const TransferAxis& outer) {
    if (!axes_.empty()) {
      TransferAxis& inner = axes_.back();
      const int64_t length = inner.extent * inner.tile_stride;
      const bool follows = inner.whole && outer.tile_stride == length &&
                           facts_.proves(eq(outer.global_stride, inner.global_stride * inner.extent));
      // A cut must fall between blocks.
      if (follows && (outer.whole || length % block_ == 0)) {
        inner = {outer.position,
                 outer.extent * inner.extent,
                 outer.count * inner.extent,
                 inner.global_stride,
                 inner.tile_stride,
                 outer.whole,
                 true};
        return;
      }
    }
    axes_.push_back(outer);
  }

  Region global_;
  Region tile_;
  bool loads_;
  Window window_;
  Facts facts_;
  int64_t block_;
  /// One element, unless there is a `run_dimension_`, which is the tile's.
  TransferAxis run_;
  std::optional<size_t> run_dimension_;
  /// The others, innermost first.
  std::vector<TransferAxis> axes_;
};

bool is_load(const Copy& copy) { return copy.source.buffer->scope == Scope::Global; }

Transfer transfer_of(const Copy& copy, const Window& window, const Facts& facts) {
  if (is_load(copy)) return {copy.source, copy.destination, true, window, facts};
  return {copy.destination, copy.source, false, window, facts};
}

/// A store whose rows start before the tensor does. What is left of them is first moved to a block boundary.
Block store_shifted(const Copy& copy, const Window& window, const Facts& facts, const Span& span) {
  const Buffer& source = copy.source.buffer;
  const Region shifted =
      Region::whole(make_padded_tile(source->name + "_shifted", source->dtype, copy.source.squeezed(), span));
  const Expr& skipped = window.ranges.back().begin;
  Window moved = window;
  moved.ranges.back() = {integer(0), window.ranges.back().end - skipped};
  const auto move = [&](Offsets at) {
    const Expr target = element_at(shifted, at);
    at.back() = at.back() + skipped;
    return Store{target, load(element_at(copy.source, at))};
  };
  Block result = {make_stmt(Allocate{shifted.buffer}, span)};
  append(result, store_over(moved, move, facts, span));
  append(result, Transfer(copy.destination, shifted, false, window, facts).calls({}, span));
  return result;
}

Block store_window(const Copy& copy, const Window& window, const Facts& facts, const Span& span) {
  const Transfer transfer = transfer_of(copy, window, facts);
  if (!transfer.has_runs()) return transfer.calls({}, span);
  const Expr starts_row = facts.simplify(eq(window.ranges.back().begin, 0));
  if (is_true(starts_row)) return transfer.calls({}, span);
  return branch_on(starts_row, transfer.calls({}, span), store_shifted(copy, window, facts, span), span);
}

/// The rest of `filled`, unless that is null, gets the fallback.
Block load_window(const Copy& copy, const Window& window, const Window* filled, const Facts& facts, const Span& span) {
  const Transfer transfer = transfer_of(copy, window, facts);
  const Expr fallback = fallback_of(copy);
  // The padding of 64-bit elements can only be zero.
  const bool pads = bytes(fallback->dtype) < 8 || is_int(fallback, 0);
  Block result = transfer.calls(pads ? fallback : constant({fallback->dtype, 0}), span);
  if (filled == nullptr) return result;
  // Filling after the load, and only what it leaves, lets the load start while the vector unit is busy.
  append(result, fill_around(copy.destination, *filled, pads ? transfer.written() : window, fallback, facts, span));
  return result;
}

}  // namespace

Expr fallback_of(const Copy& copy) { return copy.fallback ? copy.fallback : constant({copy.source.buffer->dtype, 0}); }

Obstacle obstacle_to(const Copy& copy, const Facts& facts) {
  const Window source = Window::of(copy.source, facts);
  const Window destination = Window::of(copy.destination, facts);
  if (copy.source.buffer->dtype != copy.destination.buffer->dtype) return Obstacle::Tile;
  const Transfer transfer = transfer_of(copy, source.intersect(destination, facts), facts);
  bool direct = transfer.is_aligned();
  if (!is_load(copy)) {
    direct = direct && (copy.source.is_whole() || source.contains(destination, facts));
  } else {
    const bool cut = transfer.has_runs() && !(is_int(destination.ranges.back().begin, 0) &&
                                              is_int(destination.ranges.back().end, copy.source.squeezed().back()));
    direct = direct && !cut && transfer.may_round_up();
  }
  if (direct) return Obstacle::None;
  const Region& global = is_load(copy) ? copy.source : copy.destination;
  const std::vector<size_t> dimensions = squeezed_dimensions(global);
  const bool consecutive = dimensions.empty() || facts.proves(eq(global.buffer->strides[dimensions.back()], 1));
  return consecutive ? Obstacle::Tile : Obstacle::GlobalStride;
}

Block lower_transfer(const Copy& copy, const Facts& facts, const Span& span) {
  const Window destination = Window::of(copy.destination, facts);
  const Window source = Window::of(copy.source, facts);
  const bool fills = is_load(copy) && !source.contains(destination, facts);
  Block absent = fills ? fill_window(copy.destination, destination, fallback_of(copy), facts, span) : Block();
  Block result;
  Facts known = facts;
  const Window common = source.intersect(destination, facts).in_variables(result, known, span);
  const Expr occupied = common.is_occupied(known);
  if (is_false(occupied)) return absent;
  Block transfer = is_load(copy) ? load_window(copy, common, fills ? &destination : nullptr, known, span)
                                 : store_window(copy, common, known, span);
  append(result, branch_on(occupied, std::move(transfer), std::move(absent), span));
  return result;
}

}  // namespace tw::ascend
