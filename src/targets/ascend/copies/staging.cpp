#include "targets/ascend/copies/staging.h"

#include "analysis/effects.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/ascend/copies/tiles.h"
#include "targets/ascend/copies/transfer.h"

namespace tw::ascend {
namespace {

/// Temporaries that need not hold a whole operation are kept to this size.
constexpr int64_t kPieceBytes = 16384;

using Extents = std::vector<int64_t>;
using PieceMaker = std::function<Block(const Offsets&, const Extents&)>;

/// The extents of a piece of at most `kPieceBytes`, if each element takes `size` bytes and rows are padded.
Extents piece_of(Extents extents, int64_t size) {
  int64_t taken = size;
  for (size_t d = extents.size(); d-- > 0;) {
    extents[d] = std::min(extents[d], kPieceBytes / taken);
    taken = round_up(taken * extents[d], kBlockBytes);
  }
  return extents;
}

/// Covers a box with pieces of at most the extents of `piece`. `at` has the outer offsets chosen so far.
Block in_pieces(const Extents& extents, Extents piece, const PieceMaker& body, const Span& span, Offsets at = {}) {
  const size_t d = at.size();
  if (d == extents.size()) return body(at, piece);
  const int64_t step = piece[d];
  const int64_t steps = extents[d] / step;
  const Var var = make_var("piece");
  at.push_back(steps == 1 ? integer(0) : var * step);
  Block result = in_pieces(extents, piece, body, span, at);
  if (steps > 1) result = {make_stmt(For{var, integer(0), integer(steps), std::move(result)}, span)};
  piece[d] = extents[d] % step;
  at.back() = integer(steps * step);
  if (piece[d] != 0) append(result, in_pieces(extents, piece, body, span, at));
  return result;
}

Copy piece_of(const Copy& copy, const Offsets& at, const Extents& extents) {
  return {part_of(copy.source, at, extents), part_of(copy.destination, at, extents), copy.fallback};
}

Region staging_tile(const Region& like, const Span& span) {
  return Region::whole(make_padded_tile(like.buffer->name + "_staged", like.buffer->dtype, like.squeezed(), span));
}

Block copy_through(const Copy& copy, const Region& staged, const Span& span) {
  return {make_stmt(Allocate{staged.buffer}, span), make_stmt(Copy{copy.source, staged, copy.fallback}, span),
          make_stmt(Copy{staged, copy.destination, {}}, span)};
}

Block copy_through_tile(const Copy& copy, const Span& span) {
  return copy_through(copy, staging_tile(copy.global_side(), span), span);
}

/// Gives each element a block of its own, which makes it a run.
Block copy_through_blocks(const Copy& copy, const Span& span) {
  const Buffer& global = copy.global_side().buffer;
  const int64_t block = block_elements(global->dtype);
  Extents shape = copy.source.squeezed();
  shape.push_back(block);
  const Buffer blocks = make_padded_tile(global->name + "_spread", global->dtype, shape, span);
  if (copy.source.buffer->scope == Scope::Global) {
    std::vector<Expr> column = blocks->shape;
    column.back() = integer(1);
    const Buffer heads = make_buffer(blocks->name, blocks->dtype, blocks->scope, column, span, blocks->strides);
    return copy_through(copy, Region::whole(in_bank(heads, Bank::Unified)), span);
  }
  // There is no scatter, but there is a broadcast over blocks.
  const Region dense = staging_tile(copy.destination, span);
  const Region spread = Region::whole(blocks);
  Region heads = spread;
  heads.extents.back() = 1;
  const auto broadcast = [&](const Offsets& at) {
    return Store{element_at(spread, at), load(element_at(dense, {at.begin(), at.end() - 1}))};
  };
  Block result = {make_stmt(Allocate{dense.buffer}, span), make_stmt(Copy{copy.source, dense, copy.fallback}, span),
                  make_stmt(Allocate{blocks}, span)};
  append(result, store_over(Window::of(spread, {}), broadcast, {}, span));
  result.push_back(make_stmt(Copy{heads, copy.destination, {}}, span));
  return result;
}

Block copy_strided(const Stmt& stmt, const Facts& facts) {
  const Copy& copy = *as<Copy>(stmt);
  const Extents extents = copy.source.squeezed();
  const auto spread = [&](const Offsets& at, const Extents& piece) {
    return copy_through_blocks(piece_of(copy, at, piece), stmt->span);
  };
  Block strided = in_pieces(extents, piece_of(extents, kBlockBytes), spread, stmt->span);
  const Region& global = copy.global_side();
  const Expr consecutive = eq(global.buffer->strides[squeezed_dimensions(global).back()], 1);
  Facts hoped = facts;
  hoped.assume(consecutive);
  if (facts.proves(negation(consecutive)) || !hoped.proves(consecutive)) return strided;
  return branch_on(consecutive, {stmt}, std::move(strided), stmt->span);
}

Block copy_through_small_tile(const Copy& copy, const Span& span) {
  const Extents extents = copy.source.squeezed();
  const auto pass_on = [&](const Offsets& at, const Extents& piece) {
    return copy_through_tile(piece_of(copy, at, piece), span);
  };
  return in_pieces(extents, piece_of(extents, bytes(copy.global_side().buffer->dtype)), pass_on, span);
}

Block fill_tensor(const Fill& fill, const Span& span) {
  const Buffer& global = fill.destination.buffer;
  const Extents extents = fill.destination.squeezed();
  const Extents largest = piece_of(extents, bytes(global->dtype));
  const Buffer filled = make_padded_tile(global->name + "_filler", global->dtype, largest, span);
  const auto store = [&](const Offsets& at, const Extents& piece) {
    Region source = Region::whole(filled);
    if (!piece.empty()) source.extents = piece;
    return Block{make_stmt(Copy{source, part_of(fill.destination, at, piece), {}}, span)};
  };
  Block result = {make_stmt(Allocate{filled}, span), make_stmt(Fill{Region::whole(filled), fill.value}, span)};
  append(result, in_pieces(extents, largest, store, span));
  return result;
}

}  // namespace

bool is_vector_tile_operation(const Stmt& stmt) {
  bool ours = as<Copy>(stmt) != nullptr || as<Fill>(stmt) != nullptr || as<Reduce>(stmt) != nullptr ||
              as<Scan>(stmt) != nullptr;
  for_each_region(stmt, [&](const Region& region) {
    ours = ours && (region.buffer->scope == Scope::Global || in_unified(region.buffer));
  });
  return ours;
}

std::optional<Block> with_operands_read(const Stmt& stmt) {
  Block result;
  Substitution snapshots;
  const Stmt stable = map_exprs(stmt, [&](const Expr& operand) {
    if (!operand->reads_memory) return operand;
    Expr& snapshot = snapshots[operand];
    if (!snapshot) {
      snapshot = make_var("operand", operand->dtype);
      result.push_back(make_stmt(Let{snapshot, operand}, stmt->span));
    }
    return snapshot;
  });
  if (result.empty()) return std::nullopt;
  result.push_back(stable);
  return result;
}

std::optional<Block> through_temporaries(const Function& function, const Stmt& stmt, const Facts& facts, bool frugal) {
  if (const auto* fill = as<Fill>(stmt); fill != nullptr && fill->destination.buffer->scope == Scope::Global) {
    return fill_tensor(*fill, stmt->span);
  }
  const auto* copy = as<Copy>(stmt);
  if (copy == nullptr) return std::nullopt;
  const bool loads = copy->source.buffer->scope == Scope::Global;
  const bool stores = copy->destination.buffer->scope == Scope::Global;
  if (loads && stores) {
    // All reads come before all writes. Parameters that overlap are one tensor, so equal boxes coincide.
    const Region& from = copy->source;
    const Region& to = copy->destination;
    const bool coincide = !from.buffer->owner && !to.buffer->owner && from.corner == to.corner &&
                          from.extents == to.extents && from.buffer->dtype == to.buffer->dtype;
    const bool overlaps = may_alias(function, root(from.buffer), root(to.buffer)) && !(frugal && coincide);
    return overlaps ? copy_through_tile(*copy, stmt->span) : copy_through_small_tile(*copy, stmt->span);
  }
  if (!loads && !stores) return std::nullopt;
  const Obstacle obstacle = obstacle_to(*copy, facts);
  if (obstacle == Obstacle::None) return std::nullopt;
  if (obstacle == Obstacle::GlobalStride) return copy_strided(stmt, facts);
  return frugal ? copy_through_small_tile(*copy, stmt->span) : copy_through_tile(*copy, stmt->span);
}

}  // namespace tw::ascend
