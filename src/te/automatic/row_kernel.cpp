#include <algorithm>
#include <bit>
#include <utility>

#include "support/arithmetic.h"
#include "targets/cpu/loops.h"
#include "targets/gpu/threads.h"
#include "te/automatic/kernels.h"
#include "transform/long_sums.h"

namespace tw::te::automatic {
namespace {

/// The longest row that registers, or a core's first cache, hold a few copies of.
constexpr int64_t kLongestKept = 8192;
/// The elements that a block works on at a time, if its rows are shorter or are walked in pieces.
constexpr int64_t kTileElements = 2048;
constexpr int64_t kLongRow = kTileElements / 2;
constexpr int64_t kLongestVector = 8;
constexpr int64_t kSymbolicPiece = 256;
/// Bounds on a row whose length comes with the call, for each of which a CPU has a path that keeps whole rows.
constexpr int64_t kShortRows[] = {128, 64};
constexpr int64_t kElementsForThread = 16;

/// Whether loading and storing its running values would be much of the group's work.
bool is_light(const Group& group) {
  constexpr int64_t kMostCost = 4;
  return std::ranges::all_of(group.members, [](const Member& member) {
    return !member.spans_row && (!member.stage.reduction || cost_of(member.stage.values[0]) <= kMostCost);
  });
}

/// How much a block takes at a time of a row that is longer than `kLongestKept`.
int64_t piece_on_gpu(const Group& group, int64_t height, int64_t width, const gpu::Device& gpu) {
  // The blocks of a few long rows have a GPU to themselves, so they take all the threads that they can.
  constexpr int64_t kBlocksThatFill = 6;
  if (height <= gpu.multiprocessors) return kLongestKept;
  const auto spanning = std::ranges::count_if(group.members, &Member::spans_row);
  if (spanning == 0) return height <= kBlocksThatFill * gpu.multiprocessors ? 2 * kTileElements : kTileElements;

  // With larger blocks fewer rows are under way, so a second pass finds them in L2. Rows that would still overflow it
  // are kept, if half a multiprocessor's registers hold them and little else is computed along them.
  constexpr int64_t kCachedRowBytes = 64 << 10;
  const std::vector<Expr> reads = places_read(group.first());
  const int64_t element_bytes = reads.size() == 1 ? bytes(reads[0]->buffer->dtype) : 4;
  const auto is_wide = [](const Member& member) { return bytes(member.stage.values[0]->dtype) > 4; };
  const bool is_small = reads.size() == 1 && spanning <= 2 && std::ranges::none_of(group.members, is_wide);
  const bool fits = is_small && element_bytes <= 4 && width <= gpu::kRegisterFile / 2;
  if (fits && width * element_bytes > kCachedRowBytes) return width;
  return width * element_bytes < 3 * kCachedRowBytes / 4 ? 2 * kTileElements : kLongestKept;
}

Block replacing(const Block& body, const Substitution& loads) {
  return rewrite_exprs(body, [&](const Expr& part) {
    const auto found = loads.find(part);
    return found == loads.end() ? part : found->second;
  });
}

class RowKernel {
 public:
  /// If there is a `widest`, the kernel serves only the calls whose rows are no longer.
  RowKernel(const Group& group, const Hardware& hardware, std::optional<int64_t> widest = {})
      : group_(group),
        span_(group.first().span),
        is_for_gpu_(hardware.gpu.has_value()),
        is_upright_(group.suits_columns) {
    // Symbolic axes stay apart, since dividing by their extents would be slow.
    const auto cut = is_constant(group.row) ? group.row.begin() : group.row.end() - 1;
    walked_.assign(group.row.begin(), cut);
    const std::vector<Axis> flat(cut, group.row.end());
    const Expr height = count_of(group.axes);
    const Expr width = count_of(flat);
    if (!widest) widest = as_int(width);
    if (is_upright_) {
      choose_upright_sizes(as_int(height), widest, hardware);
    } else {
      choose_sizes(as_int(height), widest, hardware);
    }
    // In an upright tile, each thread has a whole vector of results to join with other threads'.
    const int64_t share = (is_upright_ && widest == columns_ ? 2 : 1) * kElementsForThread;
    const auto threads = std::bit_floor(static_cast<uint64_t>(rows_ * columns_ / share));
    // Lowering cuts a row that starts between vectors at its edges, but padding would end it in the middle of one.
    if (const int64_t exact = as_int(width).value_or(0); rows_ == 1 && exact > kLongRow && exact % kLongestVector != 0)
      columns_ = std::min(columns_, exact);
    kernel_ = start_kernel(span_, ceil_div(height, rows_), static_cast<int>(std::clamp<uint64_t>(threads, 32, 512)));
    keeps_loads_ = hardware.gpu && walked_.empty() && widest.value_or(INT64_MAX) <= columns_;

    Expr piece = integer(0);
    if (widest.value_or(INT64_MAX) > columns_) {
      walked_.push_back(reduce_axis(ceil_div(width, columns_), "piece"));
      piece = walked_.back()->var;
    }
    const Expr row = tiled_index(kernel_.block_vars[0], rows_, i_, height);
    const Expr column = tiled_index(piece, columns_, j_, width);
    unflatten(group.axes, row, values_);
    unflatten(flat, column, values_);
    row_exists_ = lt(row, height);
    column_exists_ = lt(column, width);
  }

  Kernel build() {
    if (keeps_loads_) keep_shared_loads();
    for (size_t position = 0; position < group_.members.size(); ++position) {
      const Member& member = group_.members[position];
      if (member.stage.reduction) {
        reduce(position);
      } else if (!member.spans_row || walked_.empty()) {
        for (size_t i = 0; i < member.results.size(); ++i)
          values_[member.results[i]] = keep(member.stage.name, member.stage.values[i], member.spans_row);
      }
    }
    if (const Block stores = store_results(group_, false, row_exists_); !stores.empty())
      kernel_.body.push_back(parallel(stores, false));
    if (const Block stores = store_results(group_, true, both(row_exists_, column_exists_)); !stores.empty())
      walk(group_.members.size(), stores);
    return std::move(kernel_);
  }

 private:
  void choose_sizes(std::optional<int64_t> height, std::optional<int64_t> width, const Hardware& hardware) {
    const bool are_few = hardware.gpu && height.value_or(INT64_MAX) <= hardware.gpu->multiprocessors;
    if (width && *width <= kLongestKept) {
      columns_ = *width;
    } else if (!hardware.gpu && is_light(group_) && (width || !hardware.overrides.symbolic_piece)) {
      columns_ = cpu::kIndependentVectors * hardware.vector_bytes /
                 std::max<int64_t>(bytes(group_.first().values[0]->dtype), 4);
      has_piece_in_registers_ = true;
    } else if (width) {
      columns_ = hardware.gpu ? piece_on_gpu(group_, height.value_or(INT64_MAX), *width, *hardware.gpu) : kTileElements;
    } else {
      columns_ = are_few
                     ? kTileElements
                     : hardware.overrides.symbolic_piece.value_or(hardware.gpu ? kSymbolicPiece : kSymbolicPiece / 2);
    }
    if (hardware.gpu) columns_ = round_up(columns_, columns_ > kLongRow ? 256 : gpu::kWarp);
    const int64_t blocks = hardware.gpu ? hardware.gpu->multiprocessors : hardware.cores;
    const int64_t most = std::min(kTileElements / columns_, height ? *height / blocks : INT64_MAX);
    rows_ = candidate_size("rows", static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most) | 1U)), hardware);
    rows_ = std::min(rows_, std::max<int64_t>(kLongestKept / columns_, 1));
    // The call may bring one very long row, and a core would walk the tile's missing rows beside it.
    if (has_piece_in_registers_ || (!hardware.gpu && !height && !width)) rows_ = 1;
  }

  void choose_upright_sizes(std::optional<int64_t> height, std::optional<int64_t> width, const Hardware& hardware) {
    const auto most_rows = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(height.value_or(kLongestKept))));
    rows_ = std::min(candidate_size("rows", kColumnsForBlock, hardware), std::min(most_rows, kLongRow));
    const bool is_kept = width && *width <= kLongestKept / rows_;
    columns_ = is_kept ? *width : kTileElements / rows_;
    const int64_t blocks = hardware.gpu.value().multiprocessors;
    while (rows_ * columns_ < kTileElements && 2 * rows_ * blocks <= height.value_or(INT64_MAX)) rows_ *= 2;
  }

  /// One item for each dimension of a tile. The last runs along memory.
  template <class Item>
  [[nodiscard]] std::vector<Item> of_tile(const Item& for_rows, const Item& for_columns, bool spans_row) const {
    if (!spans_row) return {for_rows};
    return is_upright_ ? std::vector{for_columns, for_rows} : std::vector{for_rows, for_columns};
  }

  [[nodiscard]] Stmt parallel(const Block& body, bool spans_row) const {
    const Block reading_kept = replacing(body, kept_loads_);
    // Lowering knows a parallel loop by its variables, so each has its own.
    const Var i = make_var("i");
    const Var j = make_var("j");
    return make_stmt(Parallel{of_tile(i, j, spans_row), of_tile(integer(rows_), integer(columns_), spans_row),
                              substitute(substitute(reading_kept, values_), {{i_, i}, {j_, j}})},
                     span_);
  }

  /// The current place of a new fragment.
  Expr allocate(const std::string& name, DType dtype, bool spans_row) {
    const Buffer fragment = make_tile(name, dtype, Scope::Fragment, of_tile(rows_, columns_, spans_row), span_);
    kernel_.body.push_back(make_stmt(Allocate{fragment}, span_));
    return place(fragment, of_tile(i_, j_, spans_row));
  }

  /// Computes the value into a fragment, and gives its load.
  Expr keep(const std::string& name, const Expr& value, bool spans_row) {
    const Expr element = allocate(name, value->dtype, spans_row);
    kernel_.body.push_back(parallel({make_stmt(Store{element, value}, span_)}, spans_row));
    return load(element);
  }

  /// What the first member reads along the row, and a later one reads again, is loaded once.
  void keep_shared_loads() {
    std::vector<Expr> later;
    for (size_t position = 1; position < group_.members.size(); ++position) {
      const std::vector<Expr> places = places_read(group_.members[position].stage);
      later.insert(later.end(), places.begin(), places.end());
    }
    for (const Expr& element : places_read(group_.first())) {
      if (uses_any(element, group_.row) && std::ranges::find(later, element) != later.end())
        kept_loads_.emplace(load(element), keep(element->buffer->name, load(element), true));
    }
  }

  /// Runs `body` at every place of the rows, and `between` before each piece. Pieces compute again what the members
  /// before `end` have there.
  void walk(size_t end, const Block& body, Block between = {}) {
    Block step = walked_.empty() ? Block() : define_row_values(group_, end);
    append(step, body);
    if (is_for_gpu_ && !walked_.empty()) step = loading_first(end, step, between);
    between.push_back(parallel(step, true));
    append(kernel_.body, loop_over(walked_, std::move(between)));
  }

  /// Moves a piece's loads along the row into loops of their own, which join `before`. Lowering may cut a loop into
  /// branches, and the loads of each would wait for the arithmetic of the one before.
  Block loading_first(size_t end, const Block& step, Block& before) {
    // More would not fit in registers, and keep memory busy as they are.
    constexpr int64_t kMostBytes = 8;
    std::vector<Expr> reads;
    int64_t size = 0;
    for (size_t position = 0; position < std::min(end + 1, group_.members.size()); ++position) {
      const Member& member = group_.members[position];
      if (!member.spans_row && position != end) continue;
      for (const Expr& element : places_read(member.stage)) {
        if (!uses_any(element, group_.row) || std::ranges::count(reads, element) != 0 || uses_result(element)) continue;
        reads.push_back(element);
        size += bytes(element->buffer->dtype);
        if (size > kMostBytes) return step;
      }
    }
    Substitution loaded;
    for (const Expr& element : reads) {
      const Expr copy = allocate(element->buffer->name, element->buffer->dtype, true);
      before.push_back(parallel({make_stmt(Store{copy, load(element)}, span_)}, true));
      loaded.emplace(load(element), load(copy));
    }
    return replacing(step, loaded);
  }

  [[nodiscard]] bool uses_result(const Expr& expr) const {
    return std::ranges::any_of(group_.members,
                               [&](const Member& member) { return tw::uses_any(expr, member.results); });
  }

  /// Whether the current piece is the first after a stretch. The count may wrap.
  [[nodiscard]] Expr follows_stretch() const {
    Expr count = integer(0);
    for (const Axis& axis : walked_) count = count * cast(DType::I32, axis->extent) + cast(DType::I32, axis->var);
    return both(ne(count, 0), eq(count % kStretchTerms, 0));
  }

  void reduce(size_t position) {
    const Member& member = group_.members[position];
    const Stage& stage = member.stage;
    const Combiner combiner = *combiner_of(stage.reduction->reducer);
    const DType dtype = accumulator_type(stage, 0);
    // A core skips what a mask leaves out of a last piece, but cannot keep such a piece in registers.
    const Expr has_term = is_for_gpu_ || walked_.empty() || has_piece_in_registers_ ? boolean(true) : column_exists_;
    const Expr counts = both(is_true(has_term) ? column_exists_ : boolean(true), stage.reduction->where);
    Expr term = select(counts, cast(dtype, stage.values[0]), combiner.identity(dtype));
    const Expr terms = allocate(stage.name + "_terms", dtype, true);
    const Expr total = allocate(stage.name, dtype, false);
    const auto reset = [&](const Expr& element) {
      return make_stmt(Fill{Region::whole(element->buffer), combiner.identity(dtype)}, stage.span);
    };
    Block step;
    if (!walked_.empty()) {
      kernel_.body.push_back(reset(terms));
      // A join that tests for NaN would load the term in one of its branches, and so not as part of a vector.
      if (combiner.propagate_nan) {
        const Var loaded = make_var("term", dtype);
        step.push_back(make_stmt(Let{loaded, std::exchange(term, loaded)}, stage.span));
      }
      term = combiner.join(load(terms), term);
    }
    const bool has_stretches = combiner.op == Op::Add && is_long_sum(dtype, as_int(count_of(walked_)));
    const Stmt join = make_stmt(Reduce{Region::whole(terms->buffer), Region::whole(total->buffer), is_upright_ ? 0 : 1,
                                       combiner, !has_stretches},
                                stage.span);
    Expr sum = load(total);
    Block between;
    if (has_stretches) {
      // Carrying the rows' totals, and not all the terms, spares a second tile of registers.
      const Expr carried = allocate(stage.name + "_carried", dtype, false);
      append(kernel_.body, {reset(total), reset(carried)});
      between = branch_on(follows_stretch(), {join, parallel(carry_sum(total, carried), false), reset(terms)});
      sum = load(carried) + sum;
    }
    step.push_back(make_stmt(Store{place(terms->buffer, indices_of(terms), has_term), term}, stage.span));
    walk(position, step, between);
    kernel_.body.push_back(join);
    const Expr result = finish_reduction(stage, sum);
    values_[member.results[0]] = result == load(total) ? result : keep(stage.name, result, false);
  }

  const Group& group_;
  Span span_;
  bool is_for_gpu_;
  bool is_upright_;
  Kernel kernel_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  Var i_ = make_var("i");
  Var j_ = make_var("j");
  /// The serial loops of one pass along the rows. There are none if the tile holds whole rows.
  std::vector<Axis> walked_;
  bool keeps_loads_ = false;
  bool has_piece_in_registers_ = false;
  Expr row_exists_;
  Expr column_exists_;
  /// Of the group's axes, and of the results that are in fragments.
  Substitution values_;
  Substitution kept_loads_;
};

}  // namespace

Kernel row_kernel(const Group& group, const Hardware& hardware) {
  Kernel kernel = RowKernel(group, hardware).build();
  if (hardware.gpu || group.axes.empty() || group.row.size() != 1 || is_constant(group.row)) return kernel;
  // On a short row a core would wait for each step in turn, so it takes many such rows at once.
  const Var block = kernel.block_vars[0];
  // The test always passes, and tells the simplifier the range of the block's index.
  const auto path_of = [&](const Kernel& path) {
    return branch_on(lt(block, path.grid[0]), substitute(path.body, {{path.block_vars[0], block}}));
  };
  kernel.body = path_of(kernel);
  for (const int64_t widest : kShortRows) {
    const Kernel many = RowKernel(group, {.cores = hardware.cores}, widest).build();
    const Expr is_short = le(group.row[0]->extent, widest);
    kernel.grid[0] = select(is_short, many.grid[0], kernel.grid[0]);
    kernel.body = {make_stmt(If{is_short, path_of(many), kernel.body}, kernel.span)};
  }
  return kernel;
}

}  // namespace tw::te::automatic
