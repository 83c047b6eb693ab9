#include "targets/ascend/copies/tiles.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/ascend/copies/copies.h"

namespace tw::ascend {
namespace {

std::vector<Expr> padded_strides(DType dtype, const std::vector<int64_t>& shape) {
  std::vector<Expr> strides(shape.size());
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = integer(stride);
    if (shape[d] > 1) stride = round_up(stride * shape[d], block_elements(dtype));
  }
  return strides;
}

bool has_ragged_rows(const Buffer& tile) {
  std::vector<int64_t> shape = tile_shape(tile);
  std::erase(shape, 1);
  return shape.size() > 1 && shape.back() % block_elements(tile->dtype) != 0;
}

/// Whether the loop walks rows of a tile that it also reaches as one long row, as in `a[i, j] = b[i * 5 + j]`.
bool is_flat_operation(const Parallel& loop) {
  bool flat = false;
  visit_exprs(loop.body, [&](const Expr& part) {
    if (part->op != Op::Place || !in_unified(part->buffer) || part->args.size() != 2 || loop.vars.size() < 2) return;
    flat |= std::ranges::all_of(loop.vars, [&](const Var& var) { return uses(part->args[0], var); });
  });
  return flat;
}

/// The tiles whose elements are taken to be consecutive, and those that share a parallel loop and a shape with them:
/// the operands of a vector instruction must agree on where rows start.
BufferSet dense_tiles(const Block& block) {
  BufferSet dense;
  visit_buffers(block, [&](const Buffer& buffer) {
    if (buffer->owner) dense.insert(buffer->owner);
  });
  std::vector<BufferSet> loops;
  visit(block, [&](const Stmt& stmt) {
    const auto* loop = as<Parallel>(stmt);
    if (loop == nullptr) return;
    loops.push_back(effects_of(stmt).touched());
    if (is_flat_operation(*loop)) dense.insert(loops.back().begin(), loops.back().end());
  });
  for (size_t known = 0; known != dense.size();) {
    known = dense.size();
    for (const BufferSet& operands : loops) {
      for (const Buffer& tile : operands) {
        const auto is_model = [&](const Buffer& other) {
          return in_unified(other) && dense.contains(other) && other->shape == tile->shape;
        };
        if (std::ranges::any_of(operands, is_model)) dense.insert(tile);
      }
    }
  }
  return dense;
}

}  // namespace

bool in_unified(const Buffer& buffer) {
  if (buffer->bank != Bank::Any) return buffer->bank == Bank::Unified;
  return buffer->scope == Scope::Shared || buffer->scope == Scope::Fragment;
}

Buffer make_padded_tile(std::string name, DType dtype, std::vector<int64_t> shape, const Span& span) {
  if (shape.empty()) shape = {1};
  std::vector<Expr> extents;
  extents.reserve(shape.size());
  for (const int64_t extent : shape) extents.push_back(integer(extent));
  return in_bank(make_buffer(std::move(name), dtype, Scope::Shared, extents, span, padded_strides(dtype, shape)),
                 Bank::Unified);
}

Block with_padded_rows(const Block& block) {
  const BufferSet dense = dense_tiles(block);
  BufferSet ragged;
  visit(block, [&](const Stmt& stmt) {
    const auto* allocation = as<Allocate>(stmt);
    if (allocation == nullptr) return;
    const Buffer& tile = allocation->buffer;
    if (in_unified(tile) && !dense.contains(tile) && has_ragged_rows(tile)) ragged.insert(tile);
  });
  Block result = block;
  for (const Buffer& tile : ragged) {
    result = redirect(result, tile, make_padded_tile(tile->name, tile->dtype, tile_shape(tile), tile->span));
  }
  return result;
}

Expr corner_offset(const Region& region) {
  Expr offset = integer(0);
  for (size_t d = 0; d < region.corner.size(); ++d) {
    // The only element of a dimension that exists is its first.
    if (is_int(region.buffer->shape[d], 1)) continue;
    offset = offset + cast(DType::I32, region.corner[d]) * region.buffer->strides[d];
  }
  return offset;
}

Kernel pad_rows(const Kernel& kernel, const Job& /*job*/) {
  Kernel result = kernel;
  result.body = with_padded_rows(kernel.body);
  return result;
}

}  // namespace tw::ascend
