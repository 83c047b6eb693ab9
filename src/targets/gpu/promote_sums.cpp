#include <fmt/core.h>

#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/partial_sums.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

Block sum_in_stretches(const Gemm& piece, const Span& span) {
  Block result;
  for (int64_t first = 0; first < piece.k(); first += kFloat8Stretch) {
    const Buffer partial =
        make_tile(piece.c.buffer->name + "_partial", DType::F32, Scope::Fragment, piece.c.extents, span);
    Gemm stretch = part_of(piece, {0, 0, first}, {piece.m(), piece.n(), std::min(kFloat8Stretch, piece.k() - first)});
    stretch.c = Region::whole(partial);
    stretch.clear = boolean(true);
    append(result, {allocate(partial), make_stmt(stretch, span), add_partial_sum(partial, piece.c, span)});
  }
  return result;
}

}  // namespace

void promote_sums(Lowering& lowering) {
  const Block wanted = long_float8_sums(lowering);
  const auto is_wanted = [&](const Stmt& stmt) { return std::ranges::count(wanted, stmt) != 0; };
  for (const auto& [product, facts] : find_products(lowering, is_wanted)) {
    const Gemm& gemm = *as<Gemm>(product);
    const Span& span = product->span;
    // If nothing fits, the smallest piece spills least. A spill is better than a wrong sum.
    std::optional<Summation> chosen;
    for (const Shape& piece : piece_shapes(lowering, gemm, facts)) {
      chosen = sum_in_pieces(gemm, piece, [&](const Gemm& part) { return sum_in_stretches(part, span); }, span);
      if (has_room(lowering, product, chosen->body)) break;
    }
    if (!chosen) continue;
    adopt(lowering, product, facts, *chosen);
    lowering.context.note(
        span, "gemm",
        fmt::format("float8 sums move to '{}' every {} terms, in pieces of {}x{}", gemm.c.buffer->name,
                    std::min(gemm.k(), kFloat8Stretch), chosen->piece[0], chosen->piece[1]));
  }
}

}  // namespace tw::gpu
