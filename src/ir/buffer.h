#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "support/span.h"

namespace tw {

enum class Scope : uint8_t {
  Global,
  Shared,
  /// One logical tile for the block, spread over its threads' registers.
  Fragment,
  /// Every thread has its own.
  Local,
};

/// The on-chip memories of an Ascend NPU. Other targets ignore them.
enum class Bank : uint8_t { Any, Unified, L1, L0A, L0B, L0C };

/// Buffers are compared by identity. Only global ones may have run-time shapes or strides.
struct BufferNode {
  std::string name;
  DType dtype = DType::F32;
  Scope scope = Scope::Global;
  std::vector<Expr> shape;
  /// In elements, one for each dimension.
  std::vector<Expr> strides;
  /// Set for a view: the buffer, itself no view, whose storage this one starts at.
  Buffer owner;
  Span span;
  /// Grows with each buffer made, which gives containers a repeatable order.
  uint64_t id = 0;
  /// A view has its owner's.
  Bank bank = Bank::Any;
};

/// Row-major, unless `strides` are given.
Buffer make_buffer(std::string name, DType dtype, Scope scope, std::vector<Expr> shape, Span span = {},
                   std::vector<Expr> strides = {});
Buffer make_tile(std::string name, DType dtype, Scope scope, const std::vector<int64_t>& shape, Span span = {});
/// A new buffer like this one, which is no view, in that bank.
Buffer in_bank(const Buffer& buffer, Bank bank);
/// The storage of `base`, seen as a row-major array.
Buffer make_view(const Buffer& base, std::string name, DType dtype, std::vector<Expr> shape);

/// "UB", "L1", "L0A", "L0B" or "L0C".
std::string_view name_of(Bank bank);
/// The buffer that owns this one's storage.
const Buffer& root(const Buffer& buffer);
/// Requires: the shape is constant.
std::vector<int64_t> tile_shape(const Buffer& buffer);
int64_t tile_bytes(const Buffer& buffer);

struct ByCreation {
  bool operator()(const Buffer& a, const Buffer& b) const { return a->id < b->id; }
};

/// The element at `indices`, accessed only where `mask` holds; a null mask is true.
Expr place(const Buffer& buffer, std::vector<Expr> indices, const Expr& mask = {});
/// A null fallback is zero.
Expr load(const Expr& place, const Expr& fallback = {});
std::vector<Expr> indices_of(const Expr& place);
const Expr& mask_of(const Expr& place);
/// True where every index is inside its dimension.
Expr in_bounds(const Buffer& buffer, const std::vector<Expr>& indices);

/// A box of a buffer. Elements outside the buffer, or at or past an end, do not exist: they are never accessed.
struct Region {
  Buffer buffer;
  std::vector<Expr> corner;
  std::vector<int64_t> extents;
  /// For each dimension, the end of the user's slice where it may cut the box short; otherwise null.
  std::vector<Expr> ends;

  static Region whole(const Buffer& buffer);
  [[nodiscard]] bool is_whole() const;
  /// The extents other than 1.
  [[nodiscard]] std::vector<int64_t> squeezed() const;
  /// The place at `offsets` from the corner, one for each dimension, masked to the elements that exist.
  [[nodiscard]] Expr at(const std::vector<Expr>& offsets) const;
  /// The same, with one offset for each squeezed extent.
  [[nodiscard]] Expr at_squeezed(const std::vector<Expr>& offsets) const;
};

}  // namespace tw
