#include <fmt/core.h>

#include <algorithm>

#include "analysis/linear.h"
#include "targets/gpu/build.h"
#include "targets/gpu/pipeline.h"
#include "targets/gpu/product_time.h"

namespace tw::gpu {
namespace {

/// So few blocks run side by side, and all find a line before it is dropped.
constexpr int64_t kMostReaders = 4;
/// The hint saves the traffic of replacing L2's contents once, but slows the stream by about 3%. Over a matrix of more
/// than four times L2's size that is a loss, and one far smaller than L2 displaces little.
constexpr int64_t kMostBytes = int64_t{200} << 20;
constexpr int64_t kFewestBytes = int64_t{4} << 20;

/// How many blocks load each tile; null unless different tiles are sure to hold different elements.
Expr readers_of(const Kernel& kernel, const Episode& episode) {
  const Region& source = episode.copy->source;
  const Block needed = slice(kernel.body, {episode.load});
  const auto* loop = episode.loop ? as<For>(episode.loop) : nullptr;
  const auto steps_over = [&](const Var& var) {
    return std::ranges::any_of(std::array{0, 1}, [&](int d) {
      const std::optional<Affine> corner = affine_in(source.corner[d], var);
      return corner && corner->coefficient >= source.extents[d];
    });
  };
  const bool has_other_loop = any_of(needed, [&](const Stmt& stmt) {
    return as<While>(stmt) != nullptr ||
           (as<For>(stmt) != nullptr && loop != nullptr && as<For>(stmt)->var != loop->var);
  });
  if (loop == nullptr || has_other_loop || !steps_over(loop->var)) return {};
  Expr readers = integer(1, DType::I64);
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    if (!steps_over(kernel.block_vars[axis])) readers = readers * cast(DType::I64, kernel.grid[axis]);
  }
  return readers;
}

}  // namespace

void plan_streaming(Lowering& lowering, const std::vector<Channel>& channels) {
  const Facts facts = lowering.facts();
  for (const Channel& channel : channels) {
    for (const Feed& feed : channel.feeds) {
      if (!channel.uses_tma() || feed.episodes.size() != 1) continue;
      const Episode& episode = feed.episodes.front();
      const Buffer& matrix = episode.copy->source.buffer;
      const Expr readers = matrix->shape.size() == 2 ? readers_of(lowering.kernel, episode) : Expr();
      if (!readers) continue;
      const Expr pitch = cast(DType::I64, matrix->strides[0]) * bytes(matrix->dtype);
      const Expr size = cast(DType::I64, matrix->shape[0]) * pitch;
      // A line that two steps share must last from one to the next.
      const Expr most_readers = select(eq(pitch % kLineBytes, 0), integer(kMostReaders), integer(1));
      const Expr condition =
          facts.simplify(both(le(readers, most_readers), both(le(kFewestBytes, size), le(size, kMostBytes))));
      if (is_false(condition)) continue;
      lowering.plan.streamed[feed.tile] = condition;
      lowering.context.note(episode.load->span, "cache",
                            fmt::format("L2 drops '{}' first{}", matrix->name,
                                        is_true(condition) ? "" : ", at sizes where few blocks read each part of it"));
    }
  }
}

}  // namespace tw::gpu
