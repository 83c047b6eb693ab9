#pragma once

#include <map>

#include "analysis/facts.h"

// The `tvm_*_sync` calls of an intrinsic, as a warp's loads, stores and `mma.sync`. A fragment is 16 by 16, so each
// lane holds 8 of its elements, in the order that two instructions of 16 by 8 take them.

namespace tw::te {

constexpr int64_t kWarpLanes = 32;
constexpr int64_t kFragmentElements = 256;
constexpr std::string_view kMatrixA = "wmma.matrix_a";
constexpr std::string_view kMatrixB = "wmma.matrix_b";
constexpr std::string_view kAccumulator = "wmma.accumulator";

/// The scope of each local buffer that holds a lane's part of some fragments.
using FragmentScopes = std::map<Buffer, std::string>;

/// Requires: all lanes of a warp run `code` together, with the same addresses.
/// Refuses any use of a fragment but through those calls.
Block expand_wmma(const Block& code, const FragmentScopes& scopes, const Expr& lane, const Facts& facts);

}  // namespace tw::te
