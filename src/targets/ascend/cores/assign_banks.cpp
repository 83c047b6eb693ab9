#include <algorithm>

#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/cores/hand_over.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cube/moves.h"
#include "transform/fold_clears.h"
#include "transform/simplify.h"

namespace tw::ascend {
namespace {

/// In the dialect, a fragment that is only copied from shared tiles and multiplied is a tile in L0A or L0B.
Block place_factors(const Kernel& kernel, const Job& job) {
  const std::vector<Step> steps = steps_of(kernel, job);
  BufferSet fragments;
  for (const Step& step : steps) {
    const auto* allocation = as<Allocate>(step.stmt);
    if (allocation != nullptr && allocation->buffer->scope == Scope::Fragment &&
        allocation->buffer->bank == Bank::Any) {
      fragments.insert(allocation->buffer);
    }
  }
  Block body = kernel.body;
  for (const Buffer& tile : fragments) {
    for (const Bank bank : {Bank::L0A, Bank::L0B}) {
      const auto fits = [&](const Step& step) {
        if (!step.effects.touches(tile)) return true;
        if (const auto* gemm = as<Gemm>(step.stmt)) {
          const Region& other = bank == Bank::L0A ? gemm->b : gemm->a;
          return root(other.buffer) != tile && root(gemm->c.buffer) != tile;
        }
        const auto bank_of = [&](const Buffer& buffer) {
          if (buffer == tile) return bank;
          return buffer->scope == Scope::Shared && buffer->bank == Bank::Any ? Bank::L1 : buffer->bank;
        };
        return cube_obstacle(step.stmt, step.facts, bank_of).empty();
      };
      const auto multiplies = [&](const Step& step) {
        return as<Gemm>(step.stmt) != nullptr && step.effects.touches(tile);
      };
      if (std::ranges::all_of(steps, fits) && std::ranges::any_of(steps, multiplies)) {
        body = redirect(body, tile, in_bank(tile, bank));
      }
    }
  }
  return body;
}

BufferSet operands_of(const Kernel& kernel, const Job& job) {
  BufferSet tiles;
  for (const Step& step : steps_of(kernel, job)) {
    if (const auto* gemm = as<Gemm>(step.stmt)) tiles.insert({gemm->a.buffer, gemm->b.buffer});
    const std::optional<Move> move = as_move(step.stmt, step.facts);
    const Bank target = move ? move->destination.buffer->bank : Bank::Any;
    if (target == Bank::L0A || target == Bank::L0B) tiles.insert(move->source.buffer);
  }
  std::erase_if(tiles, [](const Buffer& tile) {
    const bool is_on_chip = tile->scope == Scope::Shared || tile->scope == Scope::Fragment;
    return !is_on_chip || tile->shape.size() < 2 || (tile->bank != Bank::Any && tile->bank != Bank::L1);
  });
  return tiles;
}

void check_cube_steps(const Kernel& kernel, const Job& job) {
  for (const Step& step : steps_of(kernel, job)) {
    const BufferSet touched = step.effects.touched();
    const auto is_memory = [](const Buffer& buffer) { return buffer->scope != Scope::Local; };
    const bool is_work = as<Parallel>(step.stmt) != nullptr || std::ranges::any_of(step.effects.writes, is_memory);
    const bool is_scalar_store =
        as<Store>(step.stmt) != nullptr && as<Store>(step.stmt)->place->buffer->bank == Bank::Any;
    if (std::ranges::none_of(touched, is_cube_tile) && as<Gemm>(step.stmt) == nullptr &&
        (step.scope != Core::Cube || !is_work || is_scalar_store)) {
      continue;
    }
    const std::string reason = cube_obstacle(step.stmt, step.facts, [](const Buffer& tile) { return tile->bank; });
    if (!reason.empty()) refuse(step.stmt->span, "the cube core cannot do this: {}", reason);
  }
}

}  // namespace

Kernel assign_banks(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  if (job.function.is_npu && holds<Gemm>(kernel.body)) result.body = place_factors(result, job);
  for (const Buffer& tile : operands_of(result, job)) result.body = place_operand(tile, result, job);
  BufferSet accumulators;
  visit(result.body, [&](const Stmt& stmt) {
    const auto* gemm = as<Gemm>(stmt);
    if (gemm != nullptr && (gemm->c.buffer->bank == Bank::Any || gemm->c.buffer->bank == Bank::L0C)) {
      accumulators.insert(gemm->c.buffer);
    }
  });
  for (const Buffer& tile : accumulators) result.body = place_accumulator(tile, result, job);

  for (const Step& step : steps_of(result, job)) {
    const auto* allocation = as<Allocate>(step.stmt);
    if (allocation == nullptr || allocation->buffer->scope == Scope::Local || allocation->buffer->bank != Bank::Any)
      continue;
    result.body = redirect(result.body, allocation->buffer, in_bank(allocation->buffer, Bank::Unified));
  }
  if (!accumulators.empty()) {
    result.body = shorten_lives_of_sums(result.body, job.facts(result));
    result.body = fold_clears(result.body, [](const Buffer& tile) { return tile->bank == Bank::L0C; });
    result = simplify(job.function, result);
  }
  check_cube_steps(result, job);
  return result;
}

}  // namespace tw::ascend
