#pragma once

#include "ir/function.h"

namespace tw {

enum class Level : uint8_t {
  /// What front ends build: no vectors and no GPU instructions.
  Tile,
  /// Between the two: any statement.
  Mixed,
  /// What emitters take: no tile operation, parallel loop or fragment, and every place has one index, its offset.
  Thread,
};

/// Checks types, scopes and what the level allows. Throws an `InternalError` that names the bad statement.
void verify(const Function& function, const Kernel& kernel, Level level);

}  // namespace tw
