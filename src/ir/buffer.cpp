#include "ir/buffer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <iterator>
#include <utility>

#include "ir/intern.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw {
namespace {

Expr size_constant(int64_t value) { return integer(value, std::in_range<int32_t>(value) ? DType::I32 : DType::I64); }

/// A product of sizes, in a type that holds it.
Expr multiply_sizes(const BufferNode& buffer, const Expr& a, const Expr& b) {
  const std::optional<int64_t> x = as_int(a);
  const std::optional<int64_t> y = as_int(b);
  if (x == 1) return b;
  if (y == 1) return a;
  if (!x || !y) return cast(DType::I64, a) * cast(DType::I64, b);
  int64_t result = 0;
  if (__builtin_mul_overflow(*x, *y, &result)) refuse(buffer.span, "'{}' has 2^63 elements or more", buffer.name);
  return size_constant(result);
}

Buffer finish(BufferNode buffer) {
  static std::atomic<uint64_t> made = 0;
  if (buffer.strides.empty()) {
    buffer.strides.assign(buffer.shape.size(), integer(1));
    for (size_t d = buffer.shape.size(); d > 1; --d) {
      buffer.strides[d - 2] = multiply_sizes(buffer, buffer.shape[d - 1], buffer.strides[d - 1]);
    }
  }
  ensure(buffer.strides.size() == buffer.shape.size(), "a buffer needs one stride for each dimension");
  buffer.id = ++made;
  if (buffer.owner) buffer.bank = buffer.owner->bank;
  return std::make_shared<const BufferNode>(std::move(buffer));
}

}  // namespace

Buffer make_buffer(std::string name, DType dtype, Scope scope, std::vector<Expr> shape, Span span,
                   std::vector<Expr> strides) {
  return finish({std::move(name), dtype, scope, std::move(shape), std::move(strides), nullptr, std::move(span)});
}

Buffer make_tile(std::string name, DType dtype, Scope scope, const std::vector<int64_t>& shape, Span span) {
  std::vector<Expr> extents;
  std::transform(shape.begin(), shape.end(), std::back_inserter(extents), size_constant);
  return make_buffer(std::move(name), dtype, scope, std::move(extents), std::move(span));
}

Buffer in_bank(const Buffer& buffer, Bank bank) {
  BufferNode moved = *buffer;
  moved.bank = bank;
  return finish(std::move(moved));
}

std::string_view name_of(Bank bank) {
  constexpr std::array kNames = {"any", "UB", "L1", "L0A", "L0B", "L0C"};
  return kNames[static_cast<size_t>(bank)];
}

Buffer make_view(const Buffer& base, std::string name, DType dtype, std::vector<Expr> shape) {
  return make_strided_view(base, std::move(name), dtype, std::move(shape), {});
}

Buffer make_strided_view(const Buffer& base, std::string name, DType dtype, std::vector<Expr> shape,
                         std::vector<Expr> strides) {
  return finish({std::move(name), dtype, base->scope, std::move(shape), std::move(strides), root(base), base->span});
}

const Buffer& root(const Buffer& buffer) { return buffer->owner ? buffer->owner : buffer; }

std::vector<int64_t> tile_shape(const Buffer& buffer) {
  std::vector<int64_t> shape;
  shape.reserve(buffer->shape.size());
  for (const Expr& extent : buffer->shape) {
    const std::optional<int64_t> value = as_int(extent);
    if (!value) internal_error(fmt::format("the shape of '{}' is not constant", buffer->name));
    shape.push_back(*value);
  }
  return shape;
}

int64_t tile_bytes(const Buffer& buffer) { return bytes(buffer->dtype, product(tile_shape(buffer))); }

Expr place(const Buffer& buffer, std::vector<Expr> indices, const Expr& mask) {
  if (indices.size() != buffer->shape.size()) {
    internal_error(fmt::format("'{}' has {} dimensions, not {}", buffer->name, buffer->shape.size(), indices.size()));
  }
  for (const Expr& index : indices) ensure(index && is_integer(index->dtype), "an index must be an integer");
  ensure(!mask || mask->dtype == DType::Bool, "a mask must be Bool");
  ExprNode node;
  node.op = Op::Place;
  node.dtype = DType::U64;
  node.buffer = buffer;
  node.args = std::move(indices);
  node.args.push_back(mask ? mask : boolean(true));
  for (const Expr& arg : node.args) {
    ensure(arg->lanes == 1 || node.lanes == 1 || arg->lanes == node.lanes, "a place's operands differ in lanes");
    node.lanes = std::max(node.lanes, arg->lanes);
  }
  return intern(std::move(node));
}

Expr load(const Expr& place, const Expr& fallback) {
  ensure(place->op == Op::Place, "a load needs a place");
  const DType dtype = place->buffer->dtype;
  ensure(!fallback || fallback->dtype == dtype, "a load's fallback must have the buffer's type");
  // A fallback that is never taken must not tell two loads apart.
  const bool zero = !fallback || is_true(mask_of(place));
  Expr otherwise = broadcast(zero ? constant({dtype, 0}) : fallback, place->lanes);
  if (is_false(mask_of(place))) return otherwise;
  ExprNode node;
  node.op = Op::Load;
  node.dtype = dtype;
  node.lanes = place->lanes;
  node.args = {place, otherwise};
  return intern(std::move(node));
}

std::vector<Expr> indices_of(const Expr& place) { return {place->args.begin(), place->args.end() - 1}; }

const Expr& mask_of(const Expr& place) { return place->args.back(); }

Expr in_bounds(const Buffer& buffer, const std::vector<Expr>& indices) {
  ensure(indices.size() == buffer->shape.size(), "one index is needed for each dimension");
  Expr inside = boolean(true);
  for (size_t d = 0; d < indices.size(); ++d) {
    if (is_signed_integer(indices[d]->dtype)) inside = both(inside, le(0, indices[d]));
    inside = both(inside, lt(indices[d], buffer->shape[d]));
  }
  return inside;
}

Region Region::whole(const Buffer& buffer) {
  const size_t rank = buffer->shape.size();
  return {buffer, std::vector<Expr>(rank, integer(0)), tile_shape(buffer), std::vector<Expr>(rank)};
}

bool Region::is_whole() const {
  for (size_t d = 0; d < extents.size(); ++d) {
    const bool uncut = !ends[d] || as_int(ends[d]) >= extents[d];
    if (!is_int(corner[d], 0) || !is_int(buffer->shape[d], extents[d]) || !uncut) return false;
  }
  return true;
}

std::vector<int64_t> Region::squeezed() const {
  std::vector<int64_t> result = extents;
  std::erase(result, 1);
  return result;
}

Expr Region::at(const std::vector<Expr>& offsets) const {
  ensure(offsets.size() == corner.size(), "one offset is needed for each dimension");
  std::vector<Expr> indices;
  indices.reserve(offsets.size() + 1);
  for (size_t d = 0; d < offsets.size(); ++d) indices.push_back(corner[d] + offsets[d]);
  Expr mask = in_bounds(buffer, indices);
  for (size_t d = 0; d < ends.size(); ++d) {
    if (ends[d]) mask = both(mask, lt(indices[d], ends[d]));
  }
  return place(buffer, std::move(indices), mask);
}

Expr Region::at_squeezed(const std::vector<Expr>& offsets) const {
  ensure(offsets.size() == squeezed().size(), "one offset is needed for each squeezed extent");
  std::vector<Expr> all;
  all.reserve(extents.size());
  auto next = offsets.begin();
  for (const int64_t extent : extents) all.push_back(extent == 1 ? integer(0) : *next++);
  return at(all);
}

}  // namespace tw
