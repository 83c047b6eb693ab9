#pragma once

#include <functional>

#include "analysis/facts.h"

namespace tw::ascend {

using Offsets = std::vector<Expr>;

/// The offsets from `begin` up to `end`, both I32.
struct OffsetRange {
  Expr begin;
  Expr end;
};

/// The part of a region that exists, as offsets from its corner.
struct Window {
  /// One for each squeezed extent. Unless the window is empty, they lie inside the extents.
  std::vector<OffsetRange> ranges;
  /// False if a dimension of extent 1 is out of bounds.
  Expr present;

  static Window of(const Region& region, const Facts& facts);
  [[nodiscard]] Window intersect(const Window& other, const Facts& facts) const;
  [[nodiscard]] bool contains(const Window& other, const Facts& facts) const;
  /// The same with its bounds in variables, whose definitions go to `out` and into `facts`.
  [[nodiscard]] Window in_variables(Block& out, Facts& facts, const Span& span) const;
  [[nodiscard]] Expr is_occupied(const Facts& facts) const;
};

/// The dimensions whose extent is not 1.
std::vector<size_t> squeezed_dimensions(const Region& region);
/// The unmasked place at `offsets`, one for each squeezed extent.
Expr element_at(const Region& region, const Offsets& offsets);
/// The box of `extents` at `offsets`, with one of each for each squeezed extent.
Region part_of(const Region& region, const Offsets& offsets, const std::vector<int64_t>& extents);

/// A parallel loop of one store over the window, which is skipped if that is empty.
Block store_over(const Window& window, const std::function<Store(const Offsets&)>& store, const Facts& facts,
                 const Span& span);
/// Sets the window of a UB region to `element`.
Block fill_window(const Region& region, const Window& window, const Expr& element, const Facts& facts,
                  const Span& span);
/// The same for what is in `outer` but not in `inner`, which is not empty.
Block fill_around(const Region& region, const Window& outer, const Window& inner, const Expr& element,
                  const Facts& facts, const Span& span);

/// Whether a run along `dimension` of the region (or one element, if there is none) is followed only by padding, up to
/// the next block boundary.
bool ends_in_padding(const Region& region, std::optional<size_t> dimension, const Facts& facts);

}  // namespace tw::ascend
