#include "targets/ascend/copies/reductions.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ascend/copies/tiles.h"
#include "targets/ascend/copies/window.h"
#include "transform/expand_tiles.h"

namespace tw::ascend {
namespace {

/// The elements along one axis of a tile are a line. This joins the elements of all lines at once.
class LineCombiner {
 public:
  LineCombiner(const Region& source, int axis, const Region& destination, const Combiner& combiner, const Facts& facts,
               const Options& options, const Span& span)
      : source_(source),
        destination_(destination),
        combiner_(combiner),
        facts_(facts),
        span_(span),
        dtype_(destination.buffer->dtype),
        wide_(accumulator_type(dtype_)),
        length_(source.extents[axis]),
        // The vector unit's minimum and maximum pass NaN on.
        drops_nan_(is_float(dtype_) && combiner.op != Op::Add && !combiner.propagate_nan && !options.fast_math) {
    for (size_t d = 0; d < source.extents.size(); ++d) {
      if (std::cmp_equal(d, axis)) {
        position_ = length_ == 1 ? 0 : lines_.size();
      } else if (source.extents[d] != 1) {
        lines_.push_back(source.extents[d]);
      }
    }
  }

  Block reduce(bool clear) {
    const bool whole_repeats = along_rows() && wide_ == DType::F32 && length_ > 1;
    const int64_t goal = whole_repeats ? kRepeatBytes / bytes(wide_) : granule(wide_);
    // Comparisons have only a count form and bytes cannot be gathered, so such terms are best made before any cut.
    const bool is_awkward = drops_nan_ || bytes(source_.buffer->dtype) == 1;
    const bool is_small = bytes(wide_, product(source_.extents)) <= capacity_of(Bank::Unified) / 4;
    if (!is_uncut(source_) || (is_awkward && is_small)) source_ = prepared_copy(0);
    Region rest = source_;
    int64_t length = length_;
    if (!prepared_ && (!whole_repeats || length > goal || !is_plain(source_))) {
      length = fold_source(rest, std::max(goal, granule(source_.buffer->dtype)));
    }
    while (length > goal) {
      const int64_t half = round_up(ceil_div(length, 2), goal);
      join_into(rest, 0, length - half, [&](const Offsets& line, const Expr& k) { return read(rest, line, k + half); });
      length = half;
    }
    if (whole_repeats && clear && can_take_results(destination_)) {
      reduce_repeats(rest, length, destination_);
      return result_;
    }
    Region totals;
    if (whole_repeats) {
      totals = allocate("_totals", lines_);
      reduce_repeats(rest, length, totals);
    }
    const auto finish = [&](const Offsets& line) {
      Expr total = whole_repeats ? load(element_at(totals, line)) : read(rest, line, integer(0));
      for (int64_t k = 1; !whole_repeats && k < length; ++k) total = join(total, read(rest, line, integer(k)));
      const Expr target = element_at(destination_, line);
      return Store{target, cast(dtype_, clear ? total : combiner_.join(cast(wide_, load(target)), total))};
    };
    append(result_, store_over(Window::of(destination_, facts_), finish, facts_, span_));
    return result_;
  }

  /// Each step joins every element with the one `shift` before it, and then doubles the shift.
  Block scan(bool reverse) {
    // A step must write from a block boundary on, so it may reach back into a margin of identities.
    const int64_t margin = reverse || !along_rows() ? 0 : granule(wide_);
    const Region sums = prepared_copy(margin);
    const Region shifted = allocate_lines("_shifted", length_);
    for (int64_t shift = 1; shift < length_; shift *= 2) {
      const int64_t first = reverse ? 0 : shift / granule(wide_) * granule(wide_);
      const int64_t count = length_ - (reverse ? shift : first);
      const int64_t from = reverse ? shift : margin + first - shift;
      assign(shifted, 0, count, [&](const Offsets& line, const Expr& k) { return read(sums, line, k + from); });
      join_into(sums, margin + first, count,
                [&](const Offsets& line, const Expr& k) { return read(shifted, line, k); });
    }
    const auto finish = [&](const Offsets& at) {
      const auto [line, k] = split(at);
      return Store{element_at(destination_, at), cast(dtype_, read(sums, line, k + margin))};
    };
    append(result_, store_over(Window::of(destination_, facts_), finish, facts_, span_));
    return result_;
  }

 private:
  using Term = std::function<Expr(const Offsets& line, const Expr& k)>;

  [[nodiscard]] bool along_rows() const { return position_ == lines_.size(); }
  /// Slices of a line start on a block boundary if they start at a multiple of this.
  [[nodiscard]] int64_t granule(DType dtype) const { return along_rows() ? block_elements(dtype) : 1; }

  [[nodiscard]] std::vector<int64_t> with_length(int64_t length) const {
    std::vector<int64_t> shape = lines_;
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(position_), length);
    return shape;
  }

  /// The line and the index in it, of the source's squeezed offsets.
  [[nodiscard]] std::pair<Offsets, Expr> split(Offsets at) const {
    if (length_ == 1) return {at, integer(0)};
    const Expr k = at[position_];
    at.erase(at.begin() + static_cast<ptrdiff_t>(position_));
    return {at, k};
  }

  [[nodiscard]] Expr at(const Region& tile, Offsets line, const Expr& k) const {
    if (tile.squeezed().size() > line.size()) line.insert(line.begin() + static_cast<ptrdiff_t>(position_), k);
    return element_at(tile, line);
  }

  [[nodiscard]] Expr read(const Region& tile, const Offsets& line, const Expr& k) const {
    return load(at(tile, line, k));
  }

  /// An element of the source, ready to be joined.
  [[nodiscard]] Expr term(const Offsets& line, const Expr& k) const {
    if (prepared_) return read(source_, line, k);
    const Expr element = cast(wide_, combiner_.prepare(dtype_, read(source_, line, k)));
    return drops_nan_ ? select(eq(element, element), element, identity()) : element;
  }

  /// Terms hold no NaN that must be skipped, so they are joined as the hardware joins them.
  [[nodiscard]] Expr join(const Expr& a, const Expr& b) const {
    return Combiner{.op = combiner_.op, .propagate_nan = true}.join(a, b);
  }

  [[nodiscard]] Expr identity() const { return cast(wide_, combiner_.identity(dtype_)); }

  [[nodiscard]] bool is_uncut(const Region& region) const {
    const Window window = Window::of(region, facts_);
    const auto is_all = [](const OffsetRange& range, int64_t extent) {
      return is_int(range.begin, 0) && is_int(range.end, extent);
    };
    return is_true(window.present) && std::ranges::equal(window.ranges, region.squeezed(), is_all);
  }

  /// Whether the region is of float32, with consecutive elements in rows that start on block boundaries.
  [[nodiscard]] bool has_float_rows(const Region& region) const {
    const std::vector<size_t> dimensions = squeezed_dimensions(region);
    const int64_t block = block_elements(DType::F32);
    for (const size_t d : dimensions) {
      const Expr& stride = region.buffer->strides[d];
      if (d == dimensions.back() ? !is_int(stride, 1) : !facts_.divides(block, stride)) return false;
    }
    return region.buffer->dtype == DType::F32 && facts_.divides(block, corner_offset(region));
  }

  /// Whether a reducing instruction can read the source as it is.
  [[nodiscard]] bool is_plain(const Region& source) const {
    return has_float_rows(source) && dtype_ == wide_ && !combiner_.magnitudes && !drops_nan_;
  }

  [[nodiscard]] bool can_take_results(const Region& region) const {
    return has_float_rows(region) && is_uncut(region) && root(region.buffer) != root(source_.buffer);
  }

  Region allocate(const std::string& suffix, const std::vector<int64_t>& shape) {
    const Buffer tile = make_padded_tile(destination_.buffer->name + suffix, wide_, shape, span_);
    result_.push_back(make_stmt(Allocate{tile}, span_));
    return Region::whole(tile);
  }

  Region allocate_lines(const std::string& suffix, int64_t length) {
    return allocate(suffix, with_length(round_up(length, granule(wide_))));
  }

  /// Sets `count` elements of each line, from `first` on. `term` counts from there.
  void assign(const Region& tile, int64_t first, int64_t count, const Term& term) {
    if (count == 1 && along_rows() && !lines_.empty()) {
      // A single column would be a scatter.
      assign(tile, first, 2, [&](const Offsets& line, const Expr& k) {
        return select(eq(k, 0), term(line, integer(0)), read(tile, line, k + first));
      });
      return;
    }
    Window window{{}, boolean(true)};
    for (const int64_t extent : with_length(count)) window.ranges.push_back({integer(0), integer(extent)});
    const auto store = [&](Offsets line) {
      const Expr k = line[position_];
      line.erase(line.begin() + static_cast<ptrdiff_t>(position_));
      return Store{at(tile, line, k + first), term(line, k)};
    };
    append(result_, store_over(window, store, facts_, span_));
  }

  void join_into(const Region& tile, int64_t first, int64_t count, const Term& term) {
    assign(tile, first, count,
           [&](const Offsets& line, const Expr& k) { return join(read(tile, line, k + first), term(line, k)); });
  }

  /// The source's terms after `margin` identities. Those that do not exist are identities too.
  Region prepared_copy(int64_t margin) {
    Region copy = allocate_lines("_terms", margin + length_);
    assign(copy, 0, is_uncut(source_) ? margin : margin + length_,
           [&](const Offsets&, const Expr&) { return identity(); });
    const auto store = [&](const Offsets& offsets) {
      const auto [line, k] = split(offsets);
      return Store{at(copy, line, k + margin), term(line, k)};
    };
    append(result_, store_over(Window::of(source_, facts_), store, facts_, span_));
    prepared_ = true;
    return copy;
  }

  /// Joins the source into a temporary of about half its length, a multiple of `unit` if it is that long.
  int64_t fold_source(Region& folded, int64_t unit) {
    const int64_t half = std::max(length_ / 2 / unit * unit, std::min(length_, unit));
    const bool pairs = 2 * half <= length_;
    folded = allocate_lines("_partial", half);
    assign(folded, 0, half, [&](const Offsets& line, const Expr& k) {
      return pairs ? join(term(line, k), term(line, k + half)) : term(line, k);
    });
    for (int64_t next = pairs ? 2 * half : half; next < length_; next += half) {
      join_into(folded, 0, std::min(half, length_ - next),
                [&](const Offsets& line, const Expr& k) { return term(line, k + next); });
    }
    return half;
  }

  /// Each line, of at most one repeat, gives one element.
  void reduce_repeats(const Region& rows, int64_t length, const Region& totals) {
    const int64_t block = block_elements(wide_);
    const int64_t count = lines_.empty() ? 1 : lines_.back();
    const int64_t pitch = lines_.empty() ? 0 : *as_int(rows.buffer->strides[squeezed_dimensions(rows).end()[-2]]);
    const int64_t most = kMaxRepeats / block * block;
    const bool sums = combiner_.op == Op::Add;
    const char* extremum = combiner_.op == Op::Max ? "WholeReduceMax" : "WholeReduceMin";
    Offsets line;
    for (size_t d = 0; d < lines_.size(); ++d) line.push_back(make_var("line"));
    const Var part = lines_.empty() ? make_var("line") : line.back();
    Offsets first = line;
    if (!first.empty()) first.back() = part * most;
    std::vector<PipeArgument> arguments = {value(element_at(totals, first)),
                                           value(at(rows, first, integer(0))),
                                           value(length),
                                           value(minimum(count - part * most, most)),
                                           value(1),
                                           value(1),
                                           value(pitch / block)};
    if (!sums) arguments.push_back(named("ReduceOrder::ORDER_ONLY_VALUE"));
    Block calls = {pipe_call(Pipe::Vector, sums ? "WholeReduceSum" : extremum, arguments, {rows}, {totals}, span_)};
    const auto repeat = [&](const Var& var, int64_t steps) {
      const LoopKind kind = steps == 1 ? LoopKind::Serial : LoopKind::Share;
      calls = {make_stmt(For{var, integer(0), integer(steps), calls, kind}, span_)};
    };
    repeat(part, ceil_div(count, most));
    for (size_t d = lines_.size(); d > 1; --d) repeat(line[d - 2], lines_[d - 2]);
    append(result_, calls);
  }

  Region source_;
  /// `source_` has become a temporary of terms.
  bool prepared_ = false;
  const Region& destination_;
  const Combiner& combiner_;
  const Facts& facts_;
  const Span& span_;
  DType dtype_;
  DType wide_;
  int64_t length_;
  bool drops_nan_;
  /// The source's other squeezed extents, and where the axis comes among them.
  std::vector<int64_t> lines_;
  size_t position_ = 0;
  Block result_;
};

}  // namespace

Block lower_combining(const Stmt& stmt, const Facts& facts, const Options& options) {
  const auto* reduce = as<Reduce>(stmt);
  const auto* scan = as<Scan>(stmt);
  const Region& source = reduce != nullptr ? reduce->source : scan->source;
  const Region& destination = reduce != nullptr ? reduce->destination : scan->destination;
  const int64_t size = bytes(destination.buffer->dtype);
  if ((size != 2 && size != 4) || product(source.extents) == 0) return {stmt};
  if (scan != nullptr) {
    return LineCombiner(source, scan->axis, destination, scan->combiner, facts, options, stmt->span)
        .scan(scan->reverse);
  }
  return LineCombiner(source, reduce->axis, destination, reduce->combiner, facts, options, stmt->span)
      .reduce(reduce->clear);
}

}  // namespace tw::ascend
