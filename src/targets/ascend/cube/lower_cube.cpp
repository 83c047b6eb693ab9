#include <algorithm>
#include <map>

#include "analysis/effects.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/cube/passes.h"
#include "targets/ascend/cube/products.h"
#include "targets/ascend/cube/transfers.h"

namespace tw::ascend {
namespace {

bool holds_factor(const Buffer& tile) { return tile->bank == Bank::L0A || tile->bank == Bank::L0B; }
bool holds_matrices(const Buffer& tile) { return tile->bank == Bank::L1 || tile->bank == Bank::L0C; }

class CubeLowering {
 public:
  CubeLowering(const Block& body, const Facts& facts, Context& context) : context_(context) {
    visit(body, [&](const Stmt& stmt) {
      if (const auto* gemm = as<Gemm>(stmt)) {
        orient(gemm->a.buffer, gemm->transpose_a, stmt->span);
        orient(gemm->b.buffer, !gemm->transpose_b, stmt->span);
      }
    });
    visit_with_facts(body, facts, [&](const Stmt& stmt, const Facts& here) {
      const std::optional<Move> move = as_move(stmt, here);
      if (move && holds_factor(move->destination.buffer) && is_transposed(*move))
        transposed_.insert(move->source.buffer);
    });
  }

  Block run(const Block& block, Facts facts, const Expr& step) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const std::optional<Block> calls = lower(stmt, facts, step)) {
        append(result, *calls);
      } else {
        const auto* loop = as<For>(stmt);
        const Expr inner = loop != nullptr && !loop->begin->reads_memory ? loop->var - loop->begin : step;
        result.push_back(
            map_blocks(stmt, [&](const Block& body) { return run(body, facts.inside(stmt, body), inner); }));
      }
      facts.step_over(stmt);
    }
    return result;
  }

 private:
  void orient(const Buffer& tile, bool rows_are_depth, const Span& span) {
    if (rows_are_depth) transposed_.insert(tile);
    if (!rows_are_depth) upright_.insert(tile);
    if (holds_factor(tile) && transposed_.contains(tile) && upright_.contains(tile)) {
      refuse(span, "'{}' is in {}, so all products must transpose it alike", tile->name, name_of(tile->bank));
    }
  }

  [[nodiscard]] bool is_transposed(const Move& into_l0) const {
    return transposed_.contains(into_l0.destination.buffer) != into_l0.transposes;
  }

  const Fractals& fractals_of(const Buffer& tile) {
    return matrices_.try_emplace(tile, tile, transposed_.contains(tile)).first->second;
  }

  /// Each matrix of a tile in L0A or L0B is stored flat.
  const Buffer& storage_of(const Buffer& tile) {
    if (holds_matrices(tile)) return fractals_of(tile).storage();
    Buffer& storage = factors_[tile];
    if (storage) return storage;
    std::vector<int64_t> shape = tile_shape(tile);
    shape[shape.size() - 2] = factor_elements(tile->dtype, shape[shape.size() - 2], shape.back());
    shape.pop_back();
    return storage = make_tile_in(tile->bank, tile->name, tile->dtype, shape, tile->span);
  }

  Region flat(const Region& factor) {
    Region region = Region::whole(storage_of(factor.buffer));
    for (size_t d = 0; d + 1 < region.corner.size(); ++d) {
      region.corner[d] = factor.corner[d];
      region.extents[d] = 1;
    }
    return region;
  }

  Factor factor_of(const Region& region, bool rows_are_depth) {
    if (holds_factor(region.buffer)) return {flat(region)};
    return {region, &fractals_of(region.buffer), rows_are_depth};
  }

  std::optional<Block> lower(const Stmt& stmt, const Facts& facts, const Expr& step) {
    const Span& span = stmt->span;
    if (const auto* allocation = as<Allocate>(stmt)) {
      const Buffer& tile = allocation->buffer;
      if (!holds_factor(tile) && !holds_matrices(tile)) return std::nullopt;
      return Block{make_stmt(Allocate{storage_of(tile)}, span)};
    }
    if (const auto* gemm = as<Gemm>(stmt)) {
      context_.note(span, "gemm", fmt::format("{}x{}x{} on the cube core", gemm->m(), gemm->n(), gemm->k()));
      return multiply({factor_of(gemm->a, gemm->transpose_a), factor_of(gemm->b, !gemm->transpose_b), gemm->c,
                       gemm->k(), gemm->clear, step},
                      fractals_of(gemm->c.buffer), span);
    }
    if (const auto* fill = as<Fill>(stmt); fill != nullptr && holds_matrices(fill->destination.buffer)) {
      const Region& region = fill->destination;
      const Fractals& tile = fractals_of(region.buffer);
      return region.buffer->bank == Bank::L1 ? zero_operand(region, tile, facts, span) : zero_sums(region, tile, span);
    }
    if (as<Copy>(stmt) == nullptr && as<Parallel>(stmt) == nullptr) return std::nullopt;
    const BufferSet touched = effects_of(stmt).touched();
    if (std::ranges::none_of(touched, holds_matrices)) return std::nullopt;
    const std::optional<Move> move = as_move(stmt, facts);
    ensure(move.has_value(), "a loop on the cube core is no longer a move");
    const Buffer& to = move->destination.buffer;
    if (to->bank == Bank::L1) return load_operand(*move, fractals_of(to), facts, span);
    if (holds_factor(to))
      return load_factor(factor_of(move->source, is_transposed(*move)), flat(move->destination), span);
    return store_sums(*move, fractals_of(move->source.buffer), facts, span);
  }

  Context& context_;
  /// Operands that are used with their rows, and with their columns, along the depth.
  BufferSet transposed_;
  BufferSet upright_;
  std::map<Buffer, Fractals, ByCreation> matrices_;
  std::map<Buffer, Buffer, ByCreation> factors_;
};

}  // namespace

Kernel lower_cube(const Kernel& kernel, const Job& job) {
  if (mix_of(kernel) == Mix::Vector) return kernel;
  Kernel result = kernel;
  const Facts facts = job.facts(kernel);
  result.body = CubeLowering(kernel.body, facts, job.context).run(kernel.body, facts, {});
  return result;
}

}  // namespace tw::ascend
