#include "targets/ascend/copies/copies.h"

#include <algorithm>

#include "ir/walk.h"
#include "targets/ascend/copies/atomics.h"
#include "targets/ascend/copies/reductions.h"
#include "targets/ascend/copies/staging.h"
#include "targets/ascend/copies/tiles.h"
#include "targets/ascend/copies/transfer.h"
#include "targets/ascend/passes.h"
#include "transform/expand_tiles.h"

namespace tw::ascend {
namespace {

Block copy_within_unified(const Job& job, const Stmt& stmt, const Facts& facts) {
  const Copy& copy = *as<Copy>(stmt);
  // The general lowering knows when the regions may overlap.
  if (root(copy.source.buffer) == root(copy.destination.buffer)) {
    return with_padded_rows(expand_tile_operation(job.function, stmt, facts));
  }
  const DType dtype = copy.destination.buffer->dtype;
  const Window source = Window::of(copy.source, facts);
  const Window destination = Window::of(copy.destination, facts);
  Block result;
  if (!source.contains(destination, facts)) {
    result = fill_window(copy.destination, destination, cast(dtype, fallback_of(copy)), facts, stmt->span);
  }
  const auto convert = [&](const Offsets& at) {
    return Store{element_at(copy.destination, at), cast(dtype, load(element_at(copy.source, at)))};
  };
  append(result, store_over(source.intersect(destination, facts), convert, facts, stmt->span));
  return result;
}

/// The lowering of an operation that needs no more temporaries.
Block lower_staged(const Job& job, const Stmt& stmt, const Facts& facts) {
  if (const auto* fill = as<Fill>(stmt)) {
    return fill_window(fill->destination, Window::of(fill->destination, facts), fill->value, facts, stmt->span);
  }
  if (const auto* copy = as<Copy>(stmt)) {
    const bool within = in_unified(copy->source.buffer) && in_unified(copy->destination.buffer);
    return within ? copy_within_unified(job, stmt, facts) : lower_transfer(*copy, facts, stmt->span);
  }
  return lower_combining(stmt, facts, job.context.options);
}

bool is_for_cube(const Stmt& stmt) { return as<OnCore>(stmt) != nullptr && as<OnCore>(stmt)->core == Core::Cube; }

bool is_empty_operation(const Stmt& stmt) {
  bool empty = false;
  // The destination comes last.
  for_each_region(stmt, [&](const Region& region) { empty = std::ranges::count(region.extents, 0) != 0; });
  return empty;
}

enum class CopyStep : uint8_t { Stage, StageFrugally, Lower };

Block rewrite_tile_operations(const Job& job, const Block& block, const Facts& at_start, CopyStep step) {
  return rewrite_with_facts(block, at_start, [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
    if (is_for_cube(stmt)) return Block{stmt};
    if (!is_vector_tile_operation(stmt)) {
      if (step != CopyStep::Lower) return std::nullopt;
      return lower_atomic_loop(job.function, stmt, facts, [&](const Block& copies, const Facts& known) {
        return rewrite_tile_operations(job, copies, known, step);
      });
    }
    if (is_empty_operation(stmt)) return Block();
    std::optional<Block> simpler = with_operands_read(stmt);
    if (!simpler) simpler = through_temporaries(job.function, stmt, facts, step != CopyStep::Stage);
    if (simpler) return rewrite_tile_operations(job, *simpler, facts, step);
    return step == CopyStep::Lower ? lower_staged(job, stmt, facts) : Block{stmt};
  });
}

}  // namespace

Kernel stage_copies(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = rewrite_tile_operations(job, kernel.body, job.facts(kernel), CopyStep::Stage);
  if (fits_on_chip(result)) return result;
  result.body = rewrite_tile_operations(job, kernel.body, job.facts(kernel), CopyStep::StageFrugally);
  return result;
}

Kernel lower_copies(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = rewrite_tile_operations(job, kernel.body, job.facts(kernel), CopyStep::Lower);
  return result;
}

}  // namespace tw::ascend
