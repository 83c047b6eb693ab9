#include <algorithm>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cpu/product.h"
#include "targets/cpu/product_tile.h"
#include "transform/resize_tiles.h"
#include "transform/simplify.h"
#include "transform/tile_axes.h"

namespace tw::cpu {
namespace {

/// A loop at the top of the kernel that holds all its products. They have one shape, and only add to their sums.
struct ProductLoop {
  const For* loop = nullptr;
  const Gemm* gemm = nullptr;
};

std::optional<ProductLoop> find_product_loop(const Block& body) {
  if (std::ranges::count_if(body, has_product) != 1) return std::nullopt;
  const Stmt& holder = *std::ranges::find_if(body, has_product);
  ProductLoop found{as<For>(holder)};
  // A loop of one step has been simplified away.
  if (has_micro_kernel(holder)) return ProductLoop{nullptr, as<Gemm>(holder)};
  if (found.loop == nullptr) return std::nullopt;
  Block others;
  BufferSet sums;
  for (const Stmt& stmt : found.loop->body) {
    if (!has_product(stmt)) {
      others.push_back(stmt);
      continue;
    }
    if (!has_micro_kernel(stmt)) return std::nullopt;
    const Gemm* gemm = as<Gemm>(stmt);
    if (found.gemm != nullptr && (gemm->c.extents != found.gemm->c.extents || gemm->k() != found.gemm->k()))
      return std::nullopt;
    found.gemm = gemm;
    sums.insert(root(gemm->c.buffer));
  }
  const Effects effects = effects_of(others);
  if (std::ranges::any_of(sums, [&](const Buffer& sum) { return effects.touches(sum); })) return std::nullopt;
  return found;
}

/// How far `count` tiles of `size` reach into the tensors that `index` moves along. Nothing if it is not constant.
std::optional<int64_t> covered_length(const Block& body, const Var& index, const Expr& count, int64_t size) {
  if (!as_int(count)) return std::nullopt;
  int64_t longest = 0;
  visit(body, [&](const Stmt& stmt) {
    for_each_region(stmt, [&](const Region& region) {
      for (size_t d = 0; d < region.corner.size(); ++d) {
        if (region.buffer->scope == Scope::Global && region.extents[d] == size && uses(region.corner[d], index))
          longest = std::max(longest, as_int(region.buffer->shape[d]).value_or(kMaxDimension));
      }
    });
  });
  return std::min(*as_int(count) * size, longest > 0 ? longest : kMaxDimension);
}

/// The rows or the columns of the result.
struct Side {
  int64_t size = 0;
  int64_t length = 0;
  /// The axis of the grid along which it can be resized.
  std::optional<size_t> axis;
  /// The new size, or zero if it is open to choice.
  int64_t fixed = 0;
};

/// What is assumed of a length that comes with the call, and a tile's side that suits it whether short or long.
constexpr int64_t kUsualLength = 512;
constexpr int64_t kUsualSide = 256;
/// A side that is written this thin, and thinner than the other, is meant for short lengths.
constexpr int64_t kThinSide = 32;

Side find_side(const Function& function, const Kernel& kernel, const Region& result, size_t dimension) {
  const int64_t size = result.extents[dimension];
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    const std::optional<TileAxis> moved = TileAxis::moved_by(kernel.body, kernel.block_vars[axis]);
    if (!moved || !moved->has(result.buffer, dimension)) continue;
    const std::optional<int64_t> length = covered_length(kernel.body, kernel.block_vars[axis], kernel.grid[axis], size);
    if (!length && size <= kThinSide && size * size < product(result.extents)) return {size, size, std::nullopt, size};
    if (!resize_blocks(function, kernel, axis, {size, length ? 2 : kUsualSide}))
      return {size, length.value_or(kUsualLength), std::nullopt, size};
    return {size, length.value_or(kUsualLength), axis, length ? 0 : std::max(size, kUsualSide)};
  }
  return {size, size, std::nullopt, size};
}

std::optional<Kernel> refitted(const Kernel& kernel, const Job& job) {
  const Function& function = job.function;
  const std::optional<ProductLoop> found = find_product_loop(kernel.body);
  if (!found || !job.context.options.widen_tiles || thread_count_observer(kernel) ||
      residency_observer(function, kernel))
    return std::nullopt;
  const Gemm& gemm = *found->gemm;
  const For* loop = found->loop;
  const Side rows = find_side(function, kernel, gemm.c, gemm.c.extents.size() - 2);
  const Side columns = find_side(function, kernel, gemm.c, gemm.c.extents.size() - 1);
  const std::optional<int64_t> depth =
      loop != nullptr ? covered_length(loop->body, loop->var, loop->end, gemm.k()) : gemm.k();
  const bool steps_resize = loop != nullptr && depth && resize_steps(function, kernel, loop->var, {gemm.k(), 2});

  int64_t blocks = 1;
  for (const Expr& extent : kernel.grid) blocks = std::min(blocks * as_int(extent).value_or(1), kMaxDimension);
  const int64_t tiles = ceil_div(rows.length, rows.size) * ceil_div(columns.length, columns.size);
  const ProductTile tile = choose_product_tile({.size = {rows.length, columns.length, depth.value_or(kUsualLength)},
                                                .operand = gemm.a.buffer->dtype,
                                                .transpose_b = gemm.transpose_b,
                                                .batches = std::max<int64_t>(blocks / std::max<int64_t>(tiles, 1), 1),
                                                .fixed = {rows.fixed, columns.fixed, steps_resize ? 0 : gemm.k()}},
                                               job.machine);

  Kernel result = kernel;
  // Gives the size that results.
  const auto resize = [&](int64_t from, int64_t to, const std::function<std::optional<Kernel>(Scale)>& apply) {
    const std::optional<Kernel> resized = from != to ? apply({from, to}) : std::nullopt;
    if (resized) result = *resized;
    return resized ? to : from;
  };
  const auto resize_side = [&](const Side& side, int64_t to) {
    return resize(side.size, to,
                  [&](Scale scale) { return resize_blocks(function, result, side.axis.value(), scale); });
  };
  const ProductTile now{
      resize_side(rows, tile.rows), resize_side(columns, tile.columns),
      resize(gemm.k(), tile.depth, [&](Scale scale) { return resize_steps(function, result, loop->var, scale); })};
  if (now.rows == gemm.m() && now.columns == gemm.n() && now.depth == gemm.k()) return std::nullopt;
  job.context.note(kernel.span, "tiles",
                   fmt::format("tiles of {}x{}x{} in place of {}x{}x{}", now.rows, now.columns, now.depth, gemm.m(),
                               gemm.n(), gemm.k()));
  return result;
}

}  // namespace

Kernel refit_tiles(const Kernel& kernel, const Job& job) {
  const std::optional<Kernel> result = refitted(kernel, job);
  return result || has_idle_index(kernel) ? simplify(job.function, result.value_or(kernel)) : kernel;
}

}  // namespace tw::cpu
