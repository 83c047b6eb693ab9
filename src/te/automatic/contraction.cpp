#include "te/automatic/contraction.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/walk.h"
#include "runtime/launch_plan.h"
#include "te/automatic/contraction_tiles.h"

namespace tw::te {
namespace {

constexpr int kStages = 3;

/// Tiles overhang their tensors, and a select evaluates both its sides, so every access is kept inside its tensor.
Expr kept_in_bounds(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) {
    if (node->op != Op::Place) return node;
    const std::vector<Expr> indices = indices_of(node);
    return place(node->buffer, indices, both(mask_of(node), in_bounds(node->buffer, indices)));
  });
}

void put_first(Kernel& kernel, size_t axis) {
  std::swap(kernel.grid[0], kernel.grid[axis]);
  std::swap(kernel.block_vars[0], kernel.block_vars[axis]);
}

/// CUDA allows only the first extent of a grid to be long. A batch whose size comes with the call may well be.
void put_long_extent_first(Kernel& kernel) {
  using runtime::kLongestLaterExtent;
  const bool has_many_rows = as_int(kernel.grid[1]).value_or(0) > kLongestLaterExtent;
  if (!has_many_rows && as_int(kernel.grid[2]).value_or(kMaxDimension) <= kLongestLaterExtent) return;
  put_first(kernel, has_many_rows ? 1 : 2);
}

Expr exists(const Counter& counter) { return lt(counter.var, counter.extent); }

/// A loop that stores a tile, as two that pass it through shared memory, so that a warp's stores are consecutive. If it
/// `turns`, they run down the tile's columns. Elements of four bytes fill whole sectors as they are.
Block through_shared(const Stmt& stmt, bool turns) {
  // It spreads the banks, and keeps vectors aligned.
  constexpr int64_t kPadding = 8;
  const Parallel& loop = *as<Parallel>(stmt);
  const Store& store = *as<Store>(loop.body[0]);
  if (loop.body.size() > 1 || bits(store.value->dtype) != 16) return {stmt};
  const size_t outer = turns ? 1 : 0;
  const std::vector<Var> vars{loop.vars[outer], loop.vars[1 - outer]};
  const std::vector<Expr> extents{loop.extents[outer], loop.extents[1 - outer]};
  const Buffer tile = make_buffer("results", store.value->dtype, Scope::Shared, {extents[0], extents[1] + kPadding});
  const Stmt put = make_stmt(Store{place(tile, vars), store.value}, stmt->span);
  const Stmt take = make_stmt(Store{store.place, load(place(tile, vars))}, stmt->span);
  return {make_stmt(Allocate{tile}, stmt->span), make_stmt(Parallel{loop.vars, loop.extents, {put}}, stmt->span),
          make_stmt(Parallel{vars, extents, {take}}, stmt->span)};
}

class ProductWriter {
 public:
  ProductWriter(Function& function, const FusedSum& sum, Contraction form, const Hardware& hardware)
      : function_(function),
        sum_(sum),
        form_(std::move(form)),
        hardware_(hardware),
        tiling_(choose_tiling(form_, hardware)) {}

  void write() {
    if (tiling_.splits > 1) {
      const std::vector<Expr> shape{count_of(form_.batch) * tiling_.splits, form_.sides[0].extent,
                                    form_.sides[1].extent};
      parts_ = make_buffer(sum_.name + "_parts", form_.accumulator, Scope::Global, shape, sum_.span);
      function_.scratch.push_back(parts_);
    }
    for (size_t side = 0; side < 2; ++side) {
      if (is_worth_staging(side)) write_staging(side);
    }
    write_product();
    if (parts_) write_join();
  }

 private:
  struct Operand {
    Buffer tile;
    /// The tile's rows run along the sum.
    bool is_depth_last = true;
    Stmt load;
  };

  [[nodiscard]] Stmt stmt(StmtKind kind) const { return make_stmt(std::move(kind), sum_.span); }

  /// A kernel with a block for each tile of a matrix, in each of `layers`.
  Kernel start_kernel(const std::array<Counter, 2>& counters, const std::array<int64_t, 2>& tile, const Expr& layers) {
    Kernel kernel;
    kernel.name = fmt::format("contraction_{}", function_.kernels.size());
    kernel.span = sum_.span;
    kernel.thread = make_var("thread");
    kernel.block_vars = {make_var("bx"), make_var("by"), make_var("bz")};
    kernel.grid = {ceil_div(counters[1].extent, tile[1]), ceil_div(counters[0].extent, tile[0]), layers};
    corner_ = {{counters[0].var, kernel.block_vars[1] * tile[0]}, {counters[1].var, kernel.block_vars[0] * tile[1]}};
    return kernel;
  }

  void add(Kernel kernel) {
    if (hardware_.gpu) put_long_extent_first(kernel);
    // A core keeps to its rows while panels pass by, and so finds them in its own cache.
    constexpr int64_t kWidestPanel = 64;
    if (!hardware_.gpu && as_int(form_.sides[1].extent).value_or(kMaxDimension) <= kWidestPanel) put_first(kernel, 2);
    function_.kernels.push_back(std::move(kernel));
  }

  /// A parallel loop over a tile at the corner. `body` takes the position in the tile, and may use the counters.
  Stmt over_tile(const std::array<Counter, 2>& counters, const std::array<int64_t, 2>& tile,
                 const std::function<Block(const std::vector<Expr>&)>& body) const {
    const std::vector<Var> position{make_var("i"), make_var("j")};
    Substitution values = corner_;
    for (size_t d = 0; d < 2; ++d) values[counters[d].var] = corner_.at(counters[d].var) + position[d];
    return stmt(Parallel{position, {integer(tile[0]), integer(tile[1])}, substitute(body(position), values)});
  }

  /// The box of a tensor that holds a factor's tile, if zeros belong exactly where the box leaves the tensor.
  [[nodiscard]] std::optional<Region> box_of(size_t side) const {
    const std::optional<PaddedRead> read = as_padded_read(form_.factors[side]);
    if (!read) return std::nullopt;
    const Buffer& tensor = read->place->buffer;
    const std::vector<Expr> indices = indices_of(read->place);
    const std::optional<size_t> across = dimension_along(read->place, form_.sides[side].var);
    const std::optional<size_t> along = dimension_along(read->place, form_.depth.var);
    const auto is_indirect = [](const Expr& index) { return index->reads_memory; };
    if (!across || !along || across == along || std::any_of(indices.begin(), indices.end(), is_indirect))
      return std::nullopt;

    if ((*along > *across) != shape_of(form_, side).is_depth_last) return std::nullopt;

    const Facts facts = form_.facts();
    const Expr end = substitute(indices[*along], {{form_.depth.var, form_.depth.extent}});
    if (!facts.divides(tiling_.depth, form_.depth.extent) && !facts.proves(le(tensor->shape[*along], end)))
      return std::nullopt;
    if (!pads_only_outside(form_, *read)) return std::nullopt;

    Region box{tensor, {}, std::vector<int64_t>(indices.size(), 1), std::vector<Expr>(indices.size())};
    for (const Expr& index : indices) box.corner.push_back(substitute(index, corner_));
    box.extents[*across] = tiling_.sides[side];
    box.extents[*along] = tiling_.depth;
    return box;
  }

  /// A factor's element, and zero past the end of the sum. Past the end of its side it may be anything.
  [[nodiscard]] Expr gathered(size_t side) const {
    const Expr& factor = form_.factors[side];
    if (const std::optional<PaddedRead> read = as_padded_read(factor)) {
      const Expr mask = both(exists(form_.depth), pads_only_outside(form_, *read) ? boolean(true) : read->condition);
      return kept_in_bounds(load(place(read->place->buffer, indices_of(read->place), mask)));
    }
    return select(exists(form_.depth), kept_in_bounds(factor), constant({factor->dtype, 0}));
  }

  /// On Hopper one warpgroup loads for the whole block. It cannot keep up with the products by single elements.
  [[nodiscard]] bool is_worth_staging(size_t side) const {
    constexpr double kMostBytes = 1 << 30;
    if (!hardware_.has_wgmma() || form_.operand() == DType::F64 || form_.has_thread_rows) return false;
    const bool is_one_step = form_.taps.empty() && as_int(form_.depth.extent).value_or(kMaxDimension) <= tiling_.depth;
    const FactorShape shape = shape_of(form_, side);
    auto size = static_cast<double>(bytes(form_.operand()));
    for (const Expr& extent : {count_of(shape.layers), shape.matrix[0].extent, shape.matrix[1].extent})
      size *= static_cast<double>(as_int(extent).value_or(kMaxDimension));
    const std::optional<Region> box = box_of(side);
    if (is_one_step || size > kMostBytes || (box && box->extents.back() > 1)) return false;
    if (form_.patches && form_.patches->side == side) return form_.has_flat_patches() && tiling_.splits > 1;
    return form_.has_flat_patches() || !moves_as_vectors(form_, side);
  }

  /// Gathers a factor into scratch, with all the GPU's threads, in rows that TMA can load.
  void write_staging(size_t side) {
    constexpr std::array<int64_t, 2> kTile{64, 32};
    const FactorShape shape = shape_of(form_, side);
    const Expr pitch = ceil_div(shape.matrix[1].extent, kTile[1]) * kTile[1];
    staged_[side] = make_buffer(sum_.name + "_gathered", form_.operand(), Scope::Global,
                                {count_of(shape.layers), shape.matrix[0].extent, pitch}, sum_.span);
    function_.scratch.push_back(staged_[side]);
    Kernel kernel = start_kernel(shape.matrix, kTile, count_of(shape.layers));
    take_apart(kernel.block_vars[2], shape.layers, corner_);
    kernel.body = {over_tile(shape.matrix, kTile, [&](const std::vector<Expr>& /*position*/) {
      const Expr target = place(staged_[side], {kernel.block_vars[2], shape.matrix[0].var, shape.matrix[1].var});
      return Block{stmt(Store{kept_in_bounds(target), kept_in_bounds(gathered(side))})};
    })};
    add(std::move(kernel));
  }

  /// That of a tensor that it reads, so that notes and emitted code speak of the user's own.
  [[nodiscard]] std::string name_of_factor(size_t side) const {
    std::string name = sum_.name;
    visit(gathered(side), [&](const Expr& part) {
      if (part->op == Op::Load) name = part->args[0]->buffer->name;
    });
    return name;
  }

  /// A thread loads single elements of its row, and stores them as vectors.
  [[nodiscard]] Stmt gather_by_rows(const Buffer& tile) const {
    constexpr int64_t kVectorBytes = 16;
    const int64_t lanes = kVectorBytes / bytes(form_.operand());
    const Var row = make_var("i");
    const Var run = make_var("run");
    const Var lane = make_var("lane");
    const Expr term = run * lanes + lane;
    Substitution values = corner_;
    values[form_.sides[0].var] = corner_.at(form_.sides[0].var) + row;
    values[form_.depth.var] = corner_.at(form_.depth.var) + term;
    Stmt body = stmt(Store{place(tile, {row, term}), substitute(gathered(0), values)});
    body = stmt(For{lane, integer(0), integer(lanes), {body}, LoopKind::Unrolled});
    body = stmt(For{run, integer(0), integer(tiling_.depth / lanes), {body}, LoopKind::Unrolled});
    return stmt(Parallel{{row}, {integer(tiling_.sides[0])}, {body}});
  }

  /// A loop would get a producer, whose few threads cannot gather rows.
  [[nodiscard]] Block over_steps(const Var& step, const Expr& steps, const Block& body) const {
    if (!form_.has_thread_rows) return {stmt(For{step, integer(0), steps, body, LoopKind::Pipelined, kStages})};
    Block block;
    for (int64_t number = 0; number < as_int(steps).value(); ++number) {
      // Passes tell statements apart by identity.
      for (const Stmt& part : substitute(body, {{step, integer(number)}})) block.push_back(stmt(part->kind));
    }
    return block;
  }

  [[nodiscard]] Operand operand(size_t side) const {
    const FactorShape shape = shape_of(form_, side);
    std::array extents{tiling_.sides[side], tiling_.depth};
    if (!shape.is_depth_last) std::swap(extents[0], extents[1]);
    const Buffer tile = make_tile(name_of_factor(side) + (side == 0 ? ".left" : ".right"), form_.operand(),
                                  Scope::Shared, {extents[0], extents[1]}, sum_.span);
    if (form_.has_thread_rows && side == 0) return {tile, true, gather_by_rows(tile)};
    std::optional<Region> box = box_of(side);
    if (staged_[side]) {
      Expr layer = integer(0);
      for (const Counter& counter : shape.layers) layer = layer * counter.extent + corner_.at(counter.var);
      box = Region{staged_[side],
                   {layer, corner_.at(shape.matrix[0].var), corner_.at(shape.matrix[1].var)},
                   {1, extents[0], extents[1]},
                   std::vector<Expr>(3)};
    }
    if (box) return {tile, shape.is_depth_last, stmt(Copy{*box, Region::whole(tile), constant({form_.operand(), 0})})};
    return {tile, shape.is_depth_last, over_tile(shape.matrix, extents, [&](const std::vector<Expr>& position) {
              return Block{stmt(Store{place(tile, position), gathered(side)})};
            })};
  }

  /// Stores all that follows from one finished sum.
  [[nodiscard]] Block epilogue(const Expr& total) const {
    const Expr is_inside = both(exists(form_.sides[0]), exists(form_.sides[1]));
    const Substitution values{{form_.total, cast(form_.total->dtype, total)}};
    Block block;
    for (const Store& result : form_.results) {
      const Expr target = place(result.place->buffer, indices_of(result.place), is_inside);
      block.push_back(
          stmt(Store{substitute(kept_in_bounds(target), values), substitute(kept_in_bounds(result.value), values)}));
    }
    return block;
  }

  /// Rows that start between vectors leave the registers in pieces of sectors, which outlasts a short sum.
  [[nodiscard]] bool has_costly_stores() const {
    constexpr int64_t kShortSum = 256;
    constexpr int64_t kVectorOfHalves = 8;
    const std::optional<int64_t> terms = as_int(count_of(form_.taps) * form_.depth.extent);
    return hardware_.has_wgmma() && !hardware_.overrides.sizes_tiles() && !parts_ && terms && *terms <= kShortSum &&
           as_int(form_.sides[1].extent).value_or(0) % kVectorOfHalves != 0;
  }

  [[nodiscard]] Expr part(const Expr& number) const {
    return kept_in_bounds(place(parts_, {number, form_.sides[0].var, form_.sides[1].var}));
  }

  void write_product() {
    Kernel kernel = start_kernel(form_.sides, tiling_.sides, count_of(form_.batch) * tiling_.splits);
    const Var layer = kernel.block_vars[2];
    take_apart(layer / tiling_.splits, form_.batch, corner_);
    const Counter slab{make_var("slab"), ceil_div(form_.depth.extent, tiling_.depth)};
    std::vector<Counter> digits = form_.taps;
    digits.push_back(slab);
    const Expr steps = count_of(digits) / tiling_.splits;
    const Var step = make_var("step");
    take_apart(parts_ ? layer % tiling_.splits * steps + step : step, digits, corner_);
    corner_[form_.depth.var] = corner_.at(slab.var) * tiling_.depth;

    const Operand a = operand(0);
    const Operand b = operand(1);
    const Buffer sums = make_tile(sum_.name + ".sums", form_.accumulator, Scope::Fragment,
                                  {tiling_.sides[0], tiling_.sides[1]}, sum_.span);
    const Gemm product{Region::whole(a.tile), Region::whole(b.tile), Region::whole(sums),
                       !a.is_depth_last,      b.is_depth_last,       boolean(false)};
    kernel.body = {stmt(Allocate{a.tile}), stmt(Allocate{b.tile}), stmt(Allocate{sums}),
                   stmt(Fill{Region::whole(sums), constant({form_.accumulator, 0})})};
    append(kernel.body, over_steps(step, steps, {a.load, b.load, stmt(product)}));
    const Stmt stores = over_tile(form_.sides, tiling_.sides, [&](const std::vector<Expr>& position) {
      const Expr total = load(place(sums, position));
      return parts_ ? Block{stmt(Store{part(layer), total})} : epilogue(total);
    });
    const bool passes_on = form_.is_turned || has_costly_stores();
    append(kernel.body, passes_on ? through_shared(stores, form_.is_turned) : Block{stores});
    add(std::move(kernel));
  }

  /// Adds the parts in a fixed order, so that results repeat.
  void write_join() {
    constexpr std::array<int64_t, 2> kTile{8, 64};
    Kernel kernel = start_kernel(form_.sides, kTile, count_of(form_.batch));
    take_apart(kernel.block_vars[2], form_.batch, corner_);
    kernel.body = {over_tile(form_.sides, kTile, [&](const std::vector<Expr>& /*position*/) {
      const Expr first = kernel.block_vars[2] * tiling_.splits;
      Expr sum = load(part(first));
      for (int64_t split = 1; split < tiling_.splits; ++split) sum = sum + load(part(first + split));
      const Var total = make_var("total", form_.accumulator);
      Block block{stmt(Let{total, sum})};
      append(block, epilogue(total));
      return block;
    })};
    add(std::move(kernel));
  }

  Function& function_;
  const FusedSum& sum_;
  Contraction form_;
  const Hardware& hardware_;
  ProductTiling tiling_;
  /// For each side, the scratch tensor that holds its factor, if a kernel has gathered it ahead of the product.
  std::array<Buffer, 2> staged_;
  /// The partial sums, if blocks share them.
  Buffer parts_;
  /// The value of each counter at the first element of the current kernel's tiles.
  Substitution corner_;
};

}  // namespace

bool add_contraction(Function& function, const FusedSum& sum, const Hardware& hardware) {
  if (!hardware.overrides.stages_operands) return false;
  std::optional<Contraction> form = as_contraction(sum, hardware.has_wgmma());
  if (!form) return false;
  if (!hardware.gpu) split_panels(*form);
  if (hardware.has_wgmma() && !hardware.overrides.sizes_tiles()) detect_thread_rows(*form);
  ProductWriter(function, sum, *form, hardware).write();
  return true;
}

}  // namespace tw::te
