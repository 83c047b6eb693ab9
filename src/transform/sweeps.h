#pragma once

#include <optional>

#include "analysis/facts.h"

// The parts from which a parallel loop is recognised as a move of one box to another.

namespace tw {

/// The box that a place covers as a loop runs.
struct Sweep {
  Region region;
  /// The loop's variables, in the order of the dimensions that they move along.
  std::vector<Var> order;
};

/// Nothing unless each variable steps by one along a dimension of its own, and the mask asks for no more than the
/// bounds. Requires: the loop's extents are constants.
std::optional<Sweep> sweep_of(const Expr& element, const Parallel& loop, const Facts& inside);

/// The body as a single store, with its snapshots inlined.
std::optional<Store> only_store(const Block& body, const Facts& inside);

/// Takes off the selects that put zeros around `value`, and gives the condition under which it shows.
Expr peel_padding(Expr& value);

/// The element at `place` where `condition` holds, and zero elsewhere.
struct PaddedRead {
  Expr place;
  Expr condition;
};
std::optional<PaddedRead> as_padded_read(const Expr& factor);

/// What `value` converts, if converting that directly gives the same.
Expr before_conversion(Expr value);

}  // namespace tw
