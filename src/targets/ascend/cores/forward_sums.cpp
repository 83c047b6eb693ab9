#include <algorithm>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "targets/ascend/cores/hand_over.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cube/moves.h"

namespace tw::ascend {
namespace {

class SumForwarder {
 public:
  SumForwarder(const Kernel& kernel, const Job& job) : steps_(steps_of(kernel, job)) {
    for (const Step& step : steps_) {
      if (const auto* gemm = as<Gemm>(step.stmt)) accumulators_.insert(gemm->c.buffer);
    }
  }

  [[nodiscard]] Block run(const Block& block, Facts facts) const {
    Block result;
    for (const Stmt& stmt : block) {
      const std::optional<Move> move = as_move(stmt, facts);
      if (!move) {
        result.push_back(map_blocks(stmt, [&](const Block& body) { return run(body, facts.inside(stmt, body)); }));
      } else if (move->destination.buffer->scope != Scope::Global || !forward(*move, stmt, facts, result)) {
        result.push_back(stmt);
      }
      facts.step_over(stmt);
    }
    return result;
  }

 private:
  /// Whether no step after `reader` can see what `writer` leaves in the tile.
  [[nodiscard]] bool is_only_reader(const Buffer& tile, const Stmt& writer, const Stmt& reader,
                                    const Block& before) const {
    const auto is_other_use = [&](const Step& step) {
      return step.stmt != writer && step.stmt != reader && step.effects.touches(tile);
    };
    const auto found = std::ranges::find(steps_, reader, &Step::stmt);
    if (std::any_of(found, steps_.end(), is_other_use)) return false;
    const auto allocates = [&](const Stmt& stmt) {
      return as<Allocate>(stmt) != nullptr && as<Allocate>(stmt)->buffer == tile;
    };
    if (!found->is_in_loop || std::ranges::any_of(before, allocates)) return true;
    return !accumulators_.contains(tile) && std::none_of(steps_.begin(), found, is_other_use);
  }

  /// Follows the store's source back through `before`. If that ends at an accumulator, the moves on the way give way to
  /// one store.
  bool forward(Move store, const Stmt& stmt, const Facts& facts, Block& before) const {
    Block kept = before;
    Stmt reader = stmt;
    // What runs between the move that is reached and the store.
    Effects since;
    for (size_t i = kept.size(); i-- > 0;) {
      const Buffer tile = store.source.buffer;
      const Effects effects = effects_of(kept[i]);
      if (!effects.touches(tile)) {
        if (jumps_out({kept[i]})) break;
        since.add(effects);
        continue;
      }
      const std::optional<Move> move = as_move(kept[i], facts);
      if (!move || move->transposes || move->adds || move->destination.buffer != tile ||
          !move->destination.is_whole() || !move->source.is_whole() ||
          move->source.extents != move->destination.extents) {
        break;
      }
      const Buffer& source = move->source.buffer;
      // Only one step may round.
      const bool keeps_values = tile->dtype == source->dtype || tile->dtype == store.destination.buffer->dtype;
      if (!keeps_values || source->scope == Scope::Global || since.writes.contains(root(source)) ||
          !is_only_reader(tile, kept[i], reader, before)) {
        break;
      }
      store.source.buffer = source;
      if (store.fallback) store.fallback = cast(source->dtype, store.fallback);
      store.rectifies |= move->rectifies;
      reader = kept[i];
      kept.erase(kept.begin() + static_cast<ptrdiff_t>(i));
    }
    if (reader == stmt || store.transposes || !accumulators_.contains(store.source.buffer)) return false;
    const Stmt direct = statement_of(store, stmt->span);
    if (!cube_obstacle(direct, facts, [](const Buffer&) { return Bank::L0C; }).empty()) return false;
    before = std::move(kept);
    before.push_back(direct);
    return true;
  }

  std::vector<Step> steps_;
  BufferSet accumulators_;
};

}  // namespace

Kernel forward_sums(const Kernel& kernel, const Job& job) {
  // With an index for the vector cores, the program says itself what each of them stores.
  if (!holds<Gemm>(kernel.body) || vector_cores_differ(kernel)) return kernel;
  Kernel result = kernel;
  result.body = SumForwarder(kernel, job).run(kernel.body, job.facts(kernel));
  return result;
}

}  // namespace tw::ascend
