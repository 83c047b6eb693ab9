#include "targets/gpu/split_sums.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/feeds.h"
#include "transform/simplify.h"

namespace tw::gpu {
namespace {

StmtSet loads_in(const For& loop) {
  StmtSet loads;
  for (const Stmt& stmt : loop.body) {
    if (as<Gemm>(stmt) == nullptr && as<Allocate>(stmt) == nullptr) loads.insert(stmt);
  }
  return loads;
}

class SumSplitter {
 public:
  SumSplitter(const Lowering& lowering, const Expr& condition)
      : function_(lowering.function),
        kernel_(lowering.kernel),
        loop_(ProductLoop::of(lowering).value()),
        span_(loop_.statement()->span),
        tile_{loop_.product().m(), loop_.product().n()},
        steps_(as_int(loop_.loop().end).value()),
        share_(ceil_div(steps_, lowering.plan.splits)),
        splits_(ceil_div(steps_, share_)) {
    std::vector<Expr> shape{integer(splits_), integer(tile_[0]), integer(tile_[1])};
    for (size_t axis = 0; axis < kernel_.grid.size(); ++axis) {
      const Var& index = kernel_.block_vars[axis];
      if (const std::optional<size_t> side = side_along(axis)) {
        corner_[*side] = index * tile_[*side];
        shape[1 + *side] = length_along(axis, *side);
      } else {
        layer_ = layer_ * kernel_.grid[axis] + index;
        shape[0] = shape[0] * kernel_.grid[axis];
      }
    }
    // A grid's extent may be negative, which launches nothing.
    shape[0] = select(condition, maximum(shape[0], 0), integer(0));
    for (const Buffer& buffer : effects_of(loop_.statement()).writes) {
      if (buffer->scope == Scope::Shared) {
        operands_.insert(buffer);
      } else {
        parts_[buffer] = make_buffer(buffer->name + "_parts", buffer->dtype, Scope::Global, shape, span_);
        function_.scratch.push_back(parts_.at(buffer));
      }
    }
  }

  [[nodiscard]] int64_t splits() const { return splits_; }
  [[nodiscard]] const ByBuffer<Buffer>& parts() const { return parts_; }

  [[nodiscard]] Kernel summing_kernel() const {
    Kernel kernel = kernel_;
    const Block up_to_loop(kernel_.body.begin(), std::ranges::find(kernel_.body, loop_.statement()) + 1);
    kernel.body = slice(up_to_loop, loads_in(loop_.loop()));
    kernel.body.pop_back();
    for (const Buffer& operand : operands_) kernel.body.push_back(allocate(operand));
    for (const auto& [sums, parts] : parts_)
      append(kernel.body, {allocate(sums), make_stmt(Fill{Region::whole(sums), constant({sums->dtype, 0})}, span_)});

    const Var split = make_var("split");
    For loop = loop_.loop();
    loop.body = substitute(without_allocations(loop.body, operands_), {{loop.var, split * share_ + loop.var}});
    loop.end = minimum(steps_ - split * share_, share_);
    kernel.body.push_back(make_stmt(loop, span_));
    for (const auto& [sums, parts] : parts_) kernel.body.push_back(copy(Region::whole(sums), box(parts, split), span_));
    add_axis(kernel, split);
    return simplify(function_, kernel);
  }

  [[nodiscard]] Kernel joining_kernel() const {
    Block additions;
    for (const auto& [sums, parts] : parts_) additions.push_back(addition(sums, parts));
    Kernel kernel = kernel_;
    kernel.name += "_join";
    kernel.body = without_allocations(replace_statement(kernel.body, loop_.statement(), additions), operands_);
    // The work is all loads, which many small blocks have in flight together.
    constexpr int64_t kElements = 1024;
    constexpr int64_t kRows = 8;
    const int64_t rows = shrink(kernel, 0, kRows);
    shrink(kernel, 1, std::max<int64_t>(kElements / rows, kWarp));
    return kernel;
  }

 private:
  [[nodiscard]] std::optional<size_t> side_along(size_t axis) const {
    if (loop_.axes()[0] == axis) return 0;
    return loop_.axes()[1] == axis ? std::optional<size_t>(1) : std::nullopt;
  }

  /// The parts are matrices that end where the result does, so that the rest of a tile takes no time.
  [[nodiscard]] Expr length_along(size_t axis, size_t side) const {
    const Expr whole = kernel_.grid[axis] * tile_[side];
    std::optional<Expr> length = written_length(function_, kernel_, axis);
    // The tensor may be laid over an address, with sizes that only the kernel knows.
    if (!length || (*length)->dtype != DType::I32 || uses_other_than(*length, function_.symbols)) length = whole;
    const int64_t unit = side == 0 ? 1 : kLineBytes / bytes(DType::F32);
    return ceil_div(maximum(minimum(*length, whole), 1), unit) * unit;
  }

  [[nodiscard]] Region box(const Buffer& parts, const Expr& split) const {
    return {parts, {layer_ * splits_ + split, corner_[0], corner_[1]}, {1, tile_[0], tile_[1]}, std::vector<Expr>(3)};
  }

  [[nodiscard]] Stmt addition(const Buffer& sums, const Buffer& parts) const {
    const auto add = [&](const std::vector<Expr>& at) {
      Expr total = load(place(sums, at));
      for (int64_t split = 0; split < splits_; ++split)
        total = total + load(box(parts, integer(split)).at_squeezed(at));
      return Block{store(place(sums, at), total, span_)};
    };
    return for_each_point(tile_, add, span_);
  }

  /// A grid that has three axes already holds the new one within one that is no side of the tile.
  void add_axis(Kernel& kernel, const Var& split) const {
    if (kernel.grid.size() < 3) {
      kernel.grid.push_back(integer(splits_));
      kernel.block_vars.push_back(split);
      return;
    }
    size_t axis = 2;
    while (side_along(axis)) --axis;
    const Var& index = kernel.block_vars[axis];
    kernel.body = substitute(kernel.body, {{index, index / splits_}, {split, index % splits_}});
    kernel.grid[axis] = kernel.grid[axis] * splits_;
  }

  /// Gives the size that the side then has.
  int64_t shrink(Kernel& kernel, size_t side, int64_t size) const {
    const std::optional<size_t>& axis = loop_.axes()[side];
    if (!axis || size >= tile_[side]) return tile_[side];
    const std::optional<Kernel> resized = resize_blocks(function_, kernel, *axis, {tile_[side], size});
    if (resized) kernel = *resized;
    return resized ? size : tile_[side];
  }

  /// With the parts among its scratch, so that they are known to overlap nothing.
  Function function_;
  const Kernel& kernel_;
  ProductLoop loop_;
  Span span_;
  Shape tile_;
  int64_t steps_;
  /// The steps of each block; the last may have fewer.
  int64_t share_;
  int64_t splits_;
  /// Where the block's tile lies among those of one split.
  Expr layer_ = integer(0);
  std::array<Expr, 2> corner_{integer(0), integer(0)};
  BufferSet operands_;
  /// By accumulator.
  ByBuffer<Buffer> parts_;
};

}  // namespace

bool can_split_sums(const Lowering& lowering, const ProductLoop& loop) {
  const Block& body = lowering.kernel.body;
  const For& steps = loop.loop();
  const auto is_plain = [](const Region& region) { return region.is_whole() && !region.buffer->owner; };
  const Effects elsewhere = effects_of(replace_statement(body, loop.statement(), {}));
  const bool loads_afresh = std::ranges::all_of(loop.loads(), [&](const Copy& load) {
    return is_plain(load.destination) && !elsewhere.touches(load.destination.buffer);
  });
  BufferSet loaded;
  const bool only_adds = std::ranges::all_of(steps.body, [&](const Stmt& stmt) {
    if (const auto* allocation = as<Allocate>(stmt))
      return allocation->buffer->scope == Scope::Shared && loaded.erase(allocation->buffer) == 0;
    const auto* gemm = as<Gemm>(stmt);
    if (gemm == nullptr) {
      loaded.merge(effects_of(stmt).writes);
      return true;
    }
    // A narrower accumulator is rounded at each step.
    const Buffer& sums = gemm->c.buffer;
    return is_plain(gemm->a) && is_plain(gemm->b) && is_plain(gemm->c) && loaded.contains(gemm->a.buffer) &&
           loaded.contains(gemm->b.buffer) && is_false(gemm->clear) &&
           (!gemm->metadata || (is_plain(*gemm->metadata) && loaded.contains(gemm->metadata->buffer))) &&
           sums->scope == Scope::Fragment && sums->shape.size() == 2 && bits(sums->dtype) >= 32;
  });
  // Blocks past the operands' ends would store parts too, which the model does not count.
  const bool is_counted = constant_grid_size(lowering.kernel) == loop.work({}, 1).tiles;
  return is_counted && steps.begin == integer(0) && as_int(steps.end) && loads_afresh && only_adds &&
         obstacle_to_running_ahead(lowering, body, loads_in(steps)).empty();
}

SplitSums split_sums(Lowering& lowering, const Expr& condition) {
  const SumSplitter splitter(lowering, condition);
  SplitSums result{.joining = splitter.joining_kernel()};
  for (const auto& [sums, parts] : splitter.parts()) result.parts.push_back(parts);
  lowering.context.note(lowering.kernel.span, "tiles",
                        fmt::format("{} blocks share each sum, and another kernel adds their parts and does the rest",
                                    splitter.splits()));
  lowering.kernel = splitter.summing_kernel();
  return result;
}

}  // namespace tw::gpu
