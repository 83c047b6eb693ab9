#pragma once

#include <cstdint>

// What a traced program may hold. Passes recurse over statements and expressions, so these also bound their stacks.
// docs/language.md lists them for users.

namespace tw::frontend {

constexpr int kMaxNesting = 64;
constexpr int kMaxExpressionDepth = 256;
constexpr uint32_t kMaxExpressionSize = 1 << 15;
constexpr int64_t kMaxStatements = 20'000;
/// Statements of one launch, once its unrolled and vectorised loops are written out.
constexpr int64_t kMaxUnrolledStatements = 1 << 16;
constexpr int64_t kMaxTileElements = 1 << 20;
constexpr int64_t kMaxLocalElements = 1 << 14;
constexpr int kMaxRank = 8;
constexpr int kMaxThreads = 1024;

}  // namespace tw::frontend
