#pragma once

#include <variant>

#include "frontend/access.h"

// `T.tile`: each operation is one parallel loop with one store. Where a source overlaps the destination in part, there
// are two, with a tile between them.

namespace tw::frontend {

/// A tile or a slice; or else a scalar, which a single element also is.
using TileOrScalar = std::variant<Selection, Value>;

/// The element-wise operation that users spell `T.tile.name`. Only its last operand may be a scalar.
void tile_map(Builder& builder, const std::string& name, const Selection& destination,
              const std::vector<TileOrScalar>& operands);
/// Converts the first `count` elements, or all.
void tile_cast(Builder& builder, const Selection& destination, const Selection& source, const std::string& mode,
               const std::optional<Value>& count);
/// `offsets` and `base` count bytes from the start of `source`.
void tile_gather(Builder& builder, const Selection& destination, const Selection& source, const Selection& offsets,
                 const Value& base);
/// Repeats `source` along the destination's dimension `axis`, or else along those that the shapes imply.
void tile_broadcast(Builder& builder, const Selection& destination, const Selection& source, std::optional<int> axis);
/// Counts up from `first`.
void tile_indices(Builder& builder, const Selection& destination, const Value& first);
/// A mask has one bit for each element, lowest first.
void tile_compare(Builder& builder, const Selection& mask, const Selection& a, const TileOrScalar& b,
                  const std::string& mode);
void tile_select(Builder& builder, const Selection& destination, const Selection& mask, const Selection& a,
                 const TileOrScalar& b, const std::string& mode);

}  // namespace tw::frontend
