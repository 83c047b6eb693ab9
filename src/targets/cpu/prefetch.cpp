#include <algorithm>

#include "support/arithmetic.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/tiles.h"
#include "targets/llvm/intrinsics.h"

namespace tw::cpu {
namespace {

constexpr int64_t kCacheLineBits = 512;
constexpr int64_t kMostUnrolledLines = 16;

Block prefetch_row(const Region& region, Expr row) {
  std::vector<Expr> indices = region.corner;
  for (size_t d = indices.size() - 1; d-- > 0;) {
    indices[d] = indices[d] + row % region.extents[d];
    row = row / region.extents[d];
  }
  const auto touch = [&](const Expr& column) {
    indices.back() = region.corner.back() + column;
    return Block{make_stmt(Evaluate{llvm::prefetch(place(region.buffer, indices))})};
  };
  const int64_t per_line = kCacheLineBits / bits(region.buffer->dtype);
  const int64_t lines = ceil_div(region.extents.back(), per_line);
  Block result;
  if (lines > kMostUnrolledLines) {
    result = repeat("line", integer(lines), [&](const Expr& line) { return touch(line * per_line); });
  } else {
    for (int64_t line = 0; line < lines; ++line) append(result, touch(integer(line * per_line)));
  }
  // A row that does not start on a line reaches into one more.
  append(result, touch(integer(region.extents.back() - 1)));
  return result;
}

}  // namespace

Block prefetch_share(const Lookahead& lookahead, const Expr& part, int64_t parts) {
  if (lookahead.regions.empty()) return {};
  Block result;
  for (const Region& region : lookahead.regions) {
    const int64_t rows = product(region.extents) / std::max<int64_t>(region.extents.back(), 1);
    const int64_t share = ceil_div(rows, parts);
    append(result, repeat("row", integer(share), [&](const Expr& i) {
             return when(lt(part * share + i, rows), prefetch_row(region, part * share + i));
           }));
  }
  return when(lookahead.wanted, result);
}

}  // namespace tw::cpu
