#include "transform/merge_tiles.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/facts.h"
#include "analysis/linear.h"
#include "ir/walk.h"
#include "transform/simplify.h"
#include "transform/tile_axes.h"

namespace tw {
namespace {

bool is_open_ended(const Stmt& stmt) {
  const auto* loop = as<For>(stmt);
  return as<While>(stmt) != nullptr || (loop != nullptr && !as_int(loop->end - loop->begin));
}

/// Doubles one axis in every statement that has it, and notes whatever shows that this changes the meaning.
class Doubler {
 public:
  Doubler(const Function& function, const Kernel& kernel, Var index, Expr tiles, TileAxis axis)
      : facts_(function, kernel), index_(std::move(index)), tiles_(std::move(tiles)), axis_(std::move(axis)) {}

  Block run(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) result.push_back(double_statement(stmt));
    return result;
  }

  /// Gives the doubled tiles their new size throughout the kernel.
  [[nodiscard]] Block resize_tiles(Block body) const {
    for (const auto& [tile, dimension] : tiles_on_axis) {
      std::vector<int64_t> shape = tile_shape(tile);
      shape[dimension] *= 2;
      body = redirect(body, tile, make_tile(tile->name, tile->dtype, tile->scope, shape, tile->span));
    }
    return body;
  }

  [[nodiscard]] bool has_even_count() const { return facts_.divides(2, tiles_); }

  bool is_valid = true;
  /// With an odd count, the last tile gains a half that was not there. These say that it lies past the tensors' ends.
  bool reads_past_end = true;
  bool writes_past_end = true;
  /// A loop might not end on the made-up values of that half.
  bool may_spin_past_end = false;
  /// A product sums over the axis.
  bool is_contracted = false;
  std::map<Buffer, size_t, ByCreation> tiles_on_axis;

 private:
  Stmt double_statement(const Stmt& stmt) {
    if (const auto* loop = as<Parallel>(stmt)) return make_stmt(double_loop(*loop), stmt->span);
    const BufferSet written = effects_of(stmt).writes;
    bool moves = false;
    Stmt result = map_regions(stmt, [&](const Region& region) {
      Region doubled = double_region(region, written.contains(root(region.buffer)));
      moves |= doubled.extents != region.extents;
      return doubled;
    });
    // Apart from the tensors' corners just checked, nothing may tell the two halves apart.
    const Stmt rest = map_regions(result, [&](Region region) {
      if (region.buffer->scope != Scope::Global) return region;
      std::replace_if(
          region.corner.begin(), region.corner.end(), [&](const Expr& corner) { return uses(corner, index_); },
          integer(0));
      return region;
    });
    for_each_expr(rest, [&](const Expr& expr) { is_valid &= !uses(expr, index_); });
    if (const auto* gemm = as<Gemm>(result)) is_contracted |= gemm->k() != as<Gemm>(stmt)->k();
    if (const auto* copy = as<Copy>(stmt))
      reads_past_end &= !moves || copy->fallback == constant({copy->fallback->dtype, 0});
    bool is_leaf = true;
    result = map_blocks(result, [&](const Block& block) {
      is_leaf = false;
      return run(block);
    });
    if (is_leaf && !moves) require_private(written);
    return result;
  }

  /// A statement that does not run along the axis now runs half as often, which memory must not show.
  void require_private(const BufferSet& written) {
    is_valid &= std::none_of(written.begin(), written.end(),
                             [](const Buffer& buffer) { return buffer->scope == Scope::Global; });
  }

  Region double_region(Region region, bool is_written) {
    int doubled = 0;
    for (size_t d = 0; d < region.extents.size(); ++d) {
      if (region.buffer->scope == Scope::Global ? !uses(region.corner[d], index_) : !take(region.buffer, d)) continue;
      if (region.buffer->scope == Scope::Global)
        check_position(region.buffer, d, region.corner[d], region.extents[d], is_written);
      region.extents[d] *= 2;
      ++doubled;
    }
    is_valid &= doubled <= 1;
    return region;
  }

  bool take(const Buffer& tile, size_t dimension) {
    if (!axis_.has(tile, dimension)) return false;
    is_valid &= !tile->owner && tiles_on_axis.try_emplace(tile, dimension).first->second == dimension;
    return true;
  }

  void check_position(const Buffer& tensor, size_t dimension, const Expr& start, int64_t size, bool is_written) {
    const std::optional<Affine> position = affine_in(start, index_);
    is_valid &= position && position->coefficient == size;
    if (!is_valid) return;
    const Expr length = tensor->shape[dimension] - position->base;
    (is_written ? writes_past_end : reads_past_end) &=
        facts_.simplify(tiles_) == facts_.simplify(ceil_div(length, size)) || facts_.proves(le(length, tiles_ * size));
  }

  Parallel double_loop(Parallel loop) {
    const auto along = std::find_if(loop.vars.begin(), loop.vars.end(), [&](const Var& var) { return axis_.has(var); });
    if (along == loop.vars.end()) {
      is_valid &= !uses(Block{make_stmt(loop)}, index_);
      require_private(effects_of(loop.body).writes);
      return loop;
    }
    Expr& extent = loop.extents[along - loop.vars.begin()];
    const int64_t size = as_int(extent).value_or(0);
    is_valid &=
        size > 0 && std::none_of(along + 1, loop.vars.end(), [&](const Var& var) { return axis_.has(var); }) &&
        std::none_of(loop.extents.begin(), loop.extents.end(), [&](const Expr& other) { return uses(other, index_); });
    visit(loop.body, [&](const Stmt& stmt) { check_iteration(stmt, *along, size); });
    extent = extent * 2;
    reads_past_end = false;
    may_spin_past_end |= any_of(loop.body, is_open_ended);
    // Masks that were proved for the old tiles may be needed again.
    loop.body = rewrite_exprs(loop.body, [&](const Expr& expr) {
      if (expr->op != Op::Place) return expr;
      std::vector<Expr> checked = indices_of(expr);
      // A dimension on the axis grows with the loop.
      for (size_t d = 0; d < checked.size(); ++d) {
        if (axis_.has(expr->buffer, d)) checked[d] = integer(0);
      }
      return place(expr->buffer, indices_of(expr), both(mask_of(expr), in_bounds(expr->buffer, checked)));
    });
    return loop;
  }

  void check_iteration(const Stmt& stmt, const Var& var, int64_t size) {
    const auto* atomic = as<Atomic>(stmt);
    if (const Expr target =
            as<Store>(stmt) != nullptr ? as<Store>(stmt)->place : (atomic != nullptr ? atomic->place : Expr())) {
      bool moves = false;
      for (size_t d = 0; d < target->buffer->shape.size(); ++d) {
        if (target->buffer->scope != Scope::Global) {
          moves |= axis_.has(target->buffer, d);
        } else if (const std::optional<Affine> index = affine_in(target->args[d], var);
                   index && index->coefficient == 1) {
          check_position(target->buffer, d, index->base, size, true);
          moves = true;
        }
      }
      is_valid &= moves;
    }
    // In terms of the position, no expression may need the tile's index.
    const Var position = make_var("position", var->dtype);
    for_each_expr(stmt, [&](const Expr& whole) {
      const Expr outside_tiles = rewrite(whole, [&](const Expr& expr) {
        if (expr->op != Op::Place) return expr;
        std::vector<Expr> args = expr->args;
        for (size_t d = 0; d < expr->buffer->shape.size(); ++d) {
          if (take(expr->buffer, d)) args[d] = position;
        }
        return with_args(expr, args);
      });
      is_valid &= !uses(Facts().simplify(substitute(outside_tiles, {{var, position - index_ * size}})), index_);
    });
  }

  Facts facts_;
  Var index_;
  Expr tiles_;
  TileAxis axis_;
};

/// Views and addresses show a tile's size, and prints how often a statement runs.
bool is_opaque(const Block& body) {
  const Effects effects = effects_of(body);
  bool has_view = false;
  visit_buffers(body, [&](const Buffer& buffer) { has_view |= buffer->owner && buffer->scope != Scope::Global; });
  return has_view || effects.observable || !effects.escapes.empty();
}

/// Whether a step only loads tiles afresh and adds their products to accumulators.
bool only_accumulates(const For& loop, const TileAxis& axis, const Block& outside) {
  BufferSet loaded;
  const Effects elsewhere = effects_of(outside);
  return is_int(loop.begin, 0) && std::all_of(loop.body.begin(), loop.body.end(), [&](const Stmt& stmt) {
           if (const auto* copy = as<Copy>(stmt)) {
             const Buffer& tile = copy->destination.buffer;
             loaded.insert(tile);
             return copy->source.buffer->scope == Scope::Global && tile->scope == Scope::Shared &&
                    copy->destination.is_whole() && !elsewhere.touches(tile);
           }
           const auto* gemm = as<Gemm>(stmt);
           if (gemm == nullptr)
             return as<Allocate>(stmt) != nullptr && as<Allocate>(stmt)->buffer->scope == Scope::Shared;
           return loaded.contains(gemm->a.buffer) && loaded.contains(gemm->b.buffer) && is_false(gemm->clear) &&
                  gemm->c.buffer->scope == Scope::Fragment &&
                  axis.has(gemm->a.buffer, gemm->a.extents.size() - (gemm->transpose_a ? 2 : 1));
         });
}

}  // namespace

std::optional<Kernel> merge_blocks(const Function& function, const Kernel& kernel, size_t axis) {
  const Var& index = kernel.block_vars[axis];
  const std::optional<TileAxis> tile_axis = TileAxis::moved_by(kernel.body, index);
  if (!tile_axis || is_opaque(kernel.body)) return std::nullopt;
  Doubler doubler(function, kernel, index, kernel.grid[axis], *tile_axis);
  const Block body = doubler.run(kernel.body);
  const bool last_is_harmless = doubler.has_even_count() || (doubler.writes_past_end && !doubler.may_spin_past_end);
  if (!doubler.is_valid || doubler.is_contracted || !last_is_harmless) return std::nullopt;
  Kernel result = kernel;
  result.grid[axis] = ceil_div(kernel.grid[axis], 2);
  result.body = doubler.resize_tiles(substitute(body, {{index, index * 2}}));
  return simplify(function, result);
}

std::optional<Kernel> merge_steps(const Function& function, const Kernel& kernel, const Var& index) {
  const std::optional<TileAxis> tile_axis = TileAxis::moved_by(kernel.body, index);
  if (!tile_axis || is_opaque(kernel.body)) return std::nullopt;
  const auto is_the_loop = [&](const Stmt& stmt) { return as<For>(stmt) != nullptr && as<For>(stmt)->var == index; };
  const Block outside =
      rewrite(kernel.body, [&](const Stmt& stmt) { return is_the_loop(stmt) ? std::optional(Block{}) : std::nullopt; });
  std::optional<Doubler> doubler;
  const Block body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (!is_the_loop(stmt) || !only_accumulates(*as<For>(stmt), *tile_axis, outside)) return std::nullopt;
    For loop = *as<For>(stmt);
    doubler.emplace(function, kernel, index, loop.end, *tile_axis);
    loop.body = substitute(doubler->run(loop.body), {{index, index * 2}});
    loop.end = loop.end - loop.end / 2;
    return Block{make_stmt(loop, stmt->span)};
  });
  if (!doubler || !doubler->is_valid || !(doubler->has_even_count() || doubler->reads_past_end)) return std::nullopt;
  Kernel result = kernel;
  result.body = doubler->resize_tiles(body);
  return simplify(function, result);
}

}  // namespace tw
