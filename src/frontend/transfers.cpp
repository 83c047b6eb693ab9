#include "frontend/transfers.h"

#include <algorithm>

#include "frontend/boxes.h"
#include "frontend/buffers.h"
#include "frontend/control.h"
#include "frontend/limits.h"
#include "frontend/scalars.h"

namespace tw::frontend {
namespace {

using Exprs = std::vector<Expr>;
using Form = Selection::Form;

/// Constant sizes that cover `counts`, if they make a tile. Where a count is smaller, `destination` gets an end.
std::optional<std::vector<int64_t>> covering_tile(Builder& builder, const Exprs& counts, const Box& source,
                                                  Box& destination) {
  std::vector<int64_t> sizes;
  double elements = 1;
  for (size_t k = 0; k < counts.size(); ++k) {
    std::optional<int64_t> size = as_int(counts[k]);
    if (!size) {
      // A run-time slice of a tile is no longer than the tile, unless it starts before it.
      const Box& tile = destination.buffer->scope != Scope::Global ? destination : source;
      const size_t axis = tile.axes[k];
      if (tile.buffer->scope == Scope::Global || builder.facts().range(tile.corner[axis]).low < 0) return std::nullopt;
      const int64_t most = std::max<int64_t>(builder.facts().range(counts[k]).high, 0);
      size = std::min(most, tile_shape(tile.buffer)[axis]);
      // Past the end of a source there are still zeros to write.
      if (&tile != &destination && most > *size) return std::nullopt;
    }
    elements *= static_cast<double>(sizes.emplace_back(*size));
  }
  if (elements > kMaxTileElements || elements == 0) return std::nullopt;
  for (size_t k = 0; k < counts.size(); ++k) {
    if (!as_int(counts[k])) destination.end_after(destination.axes[k], counts[k]);
  }
  return sizes;
}

/// Stores `element(offsets)` at each point of `destination`. If `staged`, all reads come before all writes.
void store_each(Builder& builder, std::string_view what, const Box& destination, const Exprs& counts,
                bool by_each_thread, bool staged, const std::function<Expr(const Exprs&)>& element) {
  const DType dtype = destination.buffer->dtype;
  if (!staged) {
    for_each_point(builder, what, counts, by_each_thread, [&](const Exprs& offsets) {
      builder.emit(Store{destination.at(offsets), cast(dtype, element(offsets))});
    });
    return;
  }
  if (!all_constant(counts)) {
    builder.fail("{} within '{}' needs constant extents, but got {}; go through a tile", what, destination.buffer->name,
                 shape_text(counts));
  }
  Sizes shape;
  for (const Expr& count : counts) shape.push_back(pure_value(maximum(count, 1)));
  const Buffer stage = allocate(builder, "stage", dtype, shape, by_each_thread ? Scope::Local : Scope::Fragment);
  for_each_point(builder, what, counts, by_each_thread, [&](const Exprs& offsets) {
    builder.emit(Store{place(stage, offsets), cast(dtype, element(offsets))});
  });
  store_each(builder, what, destination, counts, by_each_thread, false,
             [&](const Exprs& offsets) { return load(place(stage, offsets)); });
}

Expr padding_of(Builder& builder, const Buffer& source, const CopyOptions& options) {
  if (!options.padding) return outside_value(builder, source);
  return builder.snapshot("padding", read_as(builder, source->dtype, *options.padding));
}

Expr copied(const Expr& element, const Expr& outside, const CopyOptions& options) {
  const Expr value = load(element, outside);
  return options.relu ? maximum(value, cast(value->dtype, integer(0))) : value;
}

}  // namespace

void copy(Builder& builder, const Selection& source, const Selection& destination, const CopyOptions& options) {
  Transfer transfer = pair_up(builder, "T.copy", source, destination);
  const Expr outside = padding_of(builder, source.buffer, options);
  // Each thread has its own local array, and inside T.Parallel one element is no tile.
  const bool by_each_thread =
      is_local(transfer.source) || is_local(transfer.destination) || (transfer.counts.empty() && builder.in_parallel());
  if (!by_each_thread && !options.relu) {
    require_whole_block(builder, "T.copy");
    if (const auto sizes = covering_tile(builder, transfer.counts, transfer.source, transfer.destination)) {
      builder.emit(Copy{transfer.source.region(*sizes), transfer.destination.region(*sizes), outside});
      return;
    }
  }
  // Rows that are picked by different indices, as in `T.copy(A[0, :n], A[1, :n])`, do not overlap.
  bool overlap = root(source.buffer) == root(destination.buffer);
  for (size_t axis = 0; source.buffer == destination.buffer && axis < source.corner.size(); ++axis) {
    const Box& a = transfer.source;
    const Box& b = transfer.destination;
    const Expr apart = either(le(a.corner[axis] + a.extents[axis], b.corner[axis]),
                              le(b.corner[axis] + b.extents[axis], a.corner[axis]));
    overlap = overlap && !builder.facts().proves(apart);
  }
  store_each(builder, "T.copy", transfer.destination, transfer.counts, by_each_thread, overlap,
             [&](const Exprs& offsets) { return copied(transfer.source.at(offsets), outside, options); });
}

Copy tile_copy(Builder& builder, std::string_view what, const Selection& source, const Selection& destination) {
  require_whole_block(builder, what);
  Transfer transfer = pair_up(builder, what, source, destination);
  const auto sizes = covering_tile(builder, transfer.counts, transfer.source, transfer.destination);
  if (!sizes) {
    builder.fail("{} moves a tile, whose size must be known and not zero, but got {}", what,
                 shape_text(transfer.counts));
  }
  return {transfer.source.region(*sizes), transfer.destination.region(*sizes), outside_value(builder, source.buffer)};
}

void fill(Builder& builder, const Selection& destination, const Value& value) {
  Box box = read_box(builder, destination);
  const Expr filler = builder.snapshot("filler", read_as(builder, box.buffer->dtype, value));
  const Exprs counts = box.walked_extents();
  const bool by_each_thread = is_local(box) || (counts.empty() && builder.in_parallel());
  if (!by_each_thread) {
    require_whole_block(builder, "T.fill or T.clear");
    if (const auto sizes = covering_tile(builder, counts, box, box)) {
      builder.emit(Fill{box.region(*sizes), filler});
      return;
    }
  }
  store_each(builder, "T.fill", box, counts, by_each_thread, false, [&](const Exprs&) { return Expr(filler); });
}

void transpose(Builder& builder, const Selection& source, const Selection& destination, const CopyOptions& options) {
  Box from = read_box(builder, source);
  Box to = read_box(builder, destination);
  const size_t rank = from.extents.size();
  if (rank < 2 || source.form == Form::Point || destination.form == Form::Point) {
    builder.fail("T.transpose needs buffers or slices of at least two dimensions");
  }
  const auto flip = [&](size_t axis) { return axis + 2 < rank ? axis : 2 * rank - 3 - axis; };
  std::sort(from.axes.begin(), from.axes.end(), [&](size_t a, size_t b) { return flip(a) < flip(b); });
  if (from.walked_extents() != to.walked_extents()) {
    builder.fail("T.transpose: '{}' spans {}, so the destination must span {}, but '{}' spans {}", from.buffer->name,
                 shape_text(from.extents), shape_text(from.walked_extents()), to.buffer->name, shape_text(to.extents));
  }
  const Expr outside = padding_of(builder, from.buffer, options);
  store_each(builder, "T.transpose", to, to.walked_extents(), is_local(from) || is_local(to),
             root(from.buffer) == root(to.buffer),
             [&](const Exprs& offsets) { return copied(from.at(offsets), outside, options); });
}

void im2col(Builder& builder, const Buffer& image, const Selection& destination, const std::vector<Value>& options) {
  const Box tile = read_box(builder, destination);
  if (image->shape.size() != 4 || tile.axes.size() != 2 || is_local(tile)) {
    builder.fail("T.im2col needs an (N, H, W, C) image and a two-dimensional tile, but got {} and {}",
                 shape_text(image->shape), shape_text(tile.extents));
  }
  const Exprs given = read_once(builder, options);
  ensure(given.size() == 6, "im2col takes six options");
  const Expr& kernel = given[2];
  const Expr& stride = given[3];
  const Expr& dilation = given[4];
  const Expr& pad = given[5];
  if (is_true(either(lt(minimum(minimum(kernel, stride), dilation), 1), lt(pad, 0)))) {
    builder.fail("T.im2col needs a positive kernel, stride and dilation and no negative pad, but got {}",
                 shape_text({kernel, stride, dilation, pad}));
  }
  const auto outputs = [&](const Expr& size) { return (size + pad * 2 - dilation * (kernel - 1) - 1) / stride + 1; };
  const Expr height = outputs(image->shape[1]);
  const Expr width = outputs(image->shape[2]);
  const Expr& channels = image->shape[3];
  const Exprs counts = tile.walked_extents();

  store_each(builder, "T.im2col", tile, counts, false, false, [&](const Exprs& offsets) {
    const Expr row = given[0] * counts[0] + offsets[0];
    const Expr column = given[1] * counts[1] + offsets[1];
    const Expr tap = column / channels;
    const Exprs indices = {row / (height * width), row / width % height * stride + tap / kernel * dilation - pad,
                           row % width * stride + tap % kernel * dilation - pad, column % channels};
    return load(place(image, indices, both(in_bounds(image, indices), lt(tap, kernel * kernel))));
  });
}

}  // namespace tw::frontend
