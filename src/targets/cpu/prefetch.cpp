#include <algorithm>

#include "support/arithmetic.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/tiles.h"
#include "targets/llvm/intrinsics.h"

namespace tw::cpu {

Block prefetch_share(const Lookahead& lookahead, const Expr& part, int64_t parts) {
  constexpr int64_t kCacheLineBits = 512;
  Block result;
  for (const Region& region : lookahead.regions) {
    const int64_t columns = region.extents.back();
    const int64_t per_line = kCacheLineBits / bits(region.buffer->dtype);
    // A row that does not start on a line reaches into one more.
    std::vector<int64_t> lines = region.extents;
    lines.back() = ceil_div(columns - 1, per_line) + 1;
    const int64_t share = ceil_div(product(lines), parts);
    const Block prefetches = repeat("line", integer(share), [&](const Expr& i) {
      Expr line = minimum(part * share + i, product(lines) - 1);
      std::vector<Expr> indices = region.corner;
      for (size_t d = lines.size(); d-- > 0;) {
        const Expr position = line % lines[d];
        indices[d] = indices[d] + (d + 1 == lines.size() ? minimum(position * per_line, columns - 1) : position);
        line = line / lines[d];
      }
      return Block{make_stmt(Evaluate{llvm::prefetch(place(region.buffer, indices))})};
    });
    append(result, prefetches);
  }
  return result.empty() ? result : when(lookahead.wanted, result);
}

}  // namespace tw::cpu
