#include "targets/gpu/partial_sums.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/roles.h"
#include "targets/gpu/shared_memory.h"
#include "targets/gpu/threads.h"
#include "targets/gpu/units.h"

namespace tw::gpu {
namespace {

bool clears(const Stmt& stmt, const Buffer& buffer) {
  const auto* fill = as<Fill>(stmt);
  return fill != nullptr && fill->destination.buffer == buffer && fill->destination.is_whole() &&
         fill->value == constant({fill->value->dtype, 0});
}

/// Whether the product at `position` of `block`, which lies in `kernel`, always finds its accumulator at zero.
bool starts_from_zero(const Block& kernel, const Block& block, Block::const_iterator position) {
  const Gemm& gemm = *as<Gemm>(*position);
  const Buffer& sum = gemm.c.buffer;
  const auto writes_sum = [&](const Stmt& stmt) { return effects_of(stmt).writes.contains(root(sum)); };
  const auto previous = std::find_if(std::reverse_iterator(position), block.rend(), writes_sum);
  if (is_true(gemm.clear) || (previous != block.rend() && clears(*previous, sum))) return true;
  // A program that keeps partial sums itself may clear them after their use.
  return !jumps_out(block) && std::any_of(position, block.end(), [&](const Stmt& stmt) { return clears(stmt, sum); }) &&
         !any_of(kernel, [&](const Stmt& stmt) {
           return !is_control(stmt) && as<Role>(stmt) == nullptr && stmt != *position && !clears(stmt, sum) &&
                  writes_sum(stmt);
         });
}

void narrow(Region& region, bool transposed, const Shape& corner, const Shape& extents) {
  for (const size_t axis : {0, 1}) {
    const size_t dimension = region.extents.size() - 2 + (transposed ? 1 - axis : axis);
    region.corner[dimension] = region.corner[dimension] + corner[axis];
    region.extents[dimension] = extents[axis];
  }
}

}  // namespace

int64_t full_depth(const Lowering& lowering, const Gemm& gemm) {
  return awaits_splitting(lowering, gemm) ? kSplitStretch : 8 * kWidestSwizzle / bits(gemm.a.buffer->dtype);
}

Block long_float8_sums(const Lowering& lowering) {
  Block result;
  const Options& options = lowering.context.options;
  const bool is_short_of_bits = lowering.device.capability == 89 || lowering.device.is_hopper();
  if (!is_short_of_bits || options.fast_float8_sums) return result;
  const std::function<void(const Block&)> search = [&](const Block& block) {
    for (auto position = block.begin(); position != block.end(); ++position) {
      for_each_block(*position, search);
      const auto* gemm = as<Gemm>(*position);
      if (gemm != nullptr && is_float8(gemm->a.buffer->dtype) &&
          (gemm->k() > kFloat8Stretch || !starts_from_zero(lowering.kernel.body, block, position))) {
        result.push_back(*position);
      }
    }
  };
  search(lowering.kernel.body);
  return result;
}

int64_t partial_sum_words(const Lowering& lowering) {
  // Larger pieces are no faster.
  constexpr int64_t kSide = 128;
  constexpr int64_t kSplitWordsInRow = 64;
  const Block float8 = long_float8_sums(lowering);
  int64_t most = 0;
  visit(lowering.kernel.body, [&](const Stmt& stmt) {
    const auto* gemm = as<Gemm>(stmt);
    if (gemm == nullptr) return;
    const int64_t sums = std::min(gemm->m() * gemm->n(), kSide * kSide);
    if (std::ranges::count(float8, stmt) != 0) most = std::max(most, sums);
    if (awaits_splitting(lowering, *gemm)) most = std::max(most, sums + std::min(gemm->m(), kSide) * kSplitWordsInRow);
  });
  return most;
}

Gemm part_of(const Gemm& gemm, const Shape& corner, const Shape& extents) {
  Gemm part = gemm;
  part.clear = boolean(false);
  const auto narrow_left = [&](Region& region, bool transposed, int64_t span) {
    narrow(region, transposed, {corner[0], corner[2] / span}, {extents[0], extents[2] / span});
  };
  narrow_left(part.a, gemm.transpose_a, gemm.metadata ? 2 : 1);
  if (part.metadata) narrow_left(*part.metadata, gemm.transpose_metadata, gemm.metadata_span());
  narrow(part.b, gemm.transpose_b, {corner[2], corner[1]}, {extents[2], extents[1]});
  narrow(part.c, false, corner, extents);
  return part;
}

Stmt add_partial_sum(const Buffer& partial, const Region& total, const Span& span) {
  const auto add = [&](const std::vector<Expr>& at) {
    const Expr sum = place(total.buffer, indices_of(total.at(at)));
    return Block{store(sum, load(sum) + load(place(partial, at)), span)};
  };
  return for_each_point(total.extents, add, span);
}

std::vector<Shape> piece_shapes(const Lowering& lowering, const Gemm& gemm, const Facts& facts) {
  constexpr int64_t kMostPieces = 8;
  const UnitChooser chooser(lowering);
  const ProductPlan whole = chooser.choose(gemm, facts, threads_at(lowering, facts)).plan;
  if (whole.unit == Unit::General) return {};
  std::vector<Shape> result{{gemm.m(), gemm.n()}};
  for (int64_t pieces = 2; pieces <= kMostPieces; ++pieces) {
    for (int64_t across = 1; across <= pieces; ++across) {
      // Warps interleave along rows, but each has one run of columns.
      const int64_t down = pieces / across;
      const bool cuts_rows = down == 1 || gemm.m() % (16 * whole.warps.rows * down) == 0;
      const bool cuts_columns = across == 1 || (whole.warps.columns == 1 && gemm.n() % (8 * across) == 0);
      if (pieces % across != 0 || !cuts_rows || !cuts_columns) continue;
      const Shape piece{gemm.m() / down, gemm.n() / across};
      const Gemm part = part_of(gemm, {0, 0, 0}, {piece[0], piece[1], gemm.k()});
      const ProductPlan plan = chooser.choose(part, facts, threads_at(lowering, facts)).plan;
      if (plan.unit == whole.unit && plan.warps.rows == whole.warps.rows && plan.warps.columns == whole.warps.columns)
        result.push_back(piece);
    }
  }
  return result;
}

Summation sum_in_pieces(const Gemm& gemm, const Shape& piece, const PieceSummer& summer, const Span& span) {
  Block body{when(gemm.clear, {make_stmt(Fill{gemm.c, real(0)}, span)}, span)};
  for (int64_t row = 0; row < gemm.m(); row += piece[0]) {
    for (int64_t column = 0; column < gemm.n(); column += piece[1])
      append(body, summer(part_of(gemm, {row, column, 0}, {piece[0], piece[1], gemm.k()})));
  }
  return {piece, body};
}

bool has_room(const Lowering& lowering, const Stmt& product, const Block& replacement) {
  Lowering changed = lowering;
  changed.kernel.body = replace_statement(lowering.kernel.body, product, replacement);
  // Only the fragments of the product's own team compete for its registers.
  Stmt role;
  visit(lowering.kernel.body, [&](const Stmt& stmt) {
    if (as<Role>(stmt) != nullptr && any_of(Block{stmt}, [&](const Stmt& inner) { return inner == product; }))
      role = stmt;
  });
  const Block& before = role ? as<Role>(role)->body : lowering.kernel.body;
  const int64_t words =
      peak_fragment_words(role ? replace_statement(before, product, replacement) : changed.kernel.body);
  const int threads = role ? as<Role>(role)->count : lowering.plan.threads;
  const int counted = std::max(threads, kWarpGroup);
  return (words <= peak_fragment_words(before) || fragments_fit(words / threads * counted, counted)) &&
         arrange_shared(changed).bytes <= lowering.device.shared_bytes;
}

void adopt(Lowering& lowering, const Stmt& product, const Facts& facts, const Summation& summation) {
  const Gemm& gemm = *as<Gemm>(product);
  Plan& plan = lowering.plan;
  // Inference carries a layout from a whole fragment to another, but not from a piece.
  if (summation.piece != gemm.c.extents) {
    const WarpGrid warps = UnitChooser(lowering).choose(gemm, facts, threads_at(lowering, facts)).plan.warps;
    plan.fragments.try_emplace(gemm.c.buffer, accumulator_layout(gemm.m(), gemm.n(), warps));
  }
  lowering.kernel.body = replace_statement(lowering.kernel.body, product, summation.body);
  plan.registers = ceil_div(peak_fragment_words(lowering.kernel.body), plan.threads);
}

std::vector<std::pair<Stmt, Facts>> find_products(const Lowering& lowering,
                                                  const std::function<bool(const Stmt&)>& wanted) {
  std::vector<std::pair<Stmt, Facts>> result;
  visit_with_facts(lowering.kernel.body, lowering.facts(), [&](const Stmt& stmt, const Facts& facts) {
    if (as<Gemm>(stmt) != nullptr && wanted(stmt)) result.emplace_back(stmt, facts);
  });
  return result;
}

}  // namespace tw::gpu
