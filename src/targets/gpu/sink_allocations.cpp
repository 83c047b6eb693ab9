#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/fragments.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

/// Whether the statement sets all of `tile` without reading it.
bool starts_afresh(const Stmt& stmt, const Buffer& tile) {
  if (const auto* loop = as<Parallel>(stmt)) return overwrites(*loop, tile);
  const auto is_all = [&](const Region& region) { return region.buffer == tile && region.is_whole(); };
  if (const auto* gemm = as<Gemm>(stmt)) {
    return is_all(gemm->c) && is_true(gemm->clear) && root(gemm->a.buffer) != tile && root(gemm->b.buffer) != tile;
  }
  if (effects_of(stmt).reads.contains(tile)) return false;
  if (const auto* copy = as<Copy>(stmt)) return is_all(copy->destination);
  if (const auto* reduce = as<Reduce>(stmt)) return reduce->clear && is_all(reduce->destination);
  return as<Fill>(stmt) != nullptr && is_all(as<Fill>(stmt)->destination);
}

/// Allocates each of `offered` whose life starts in this block or below, and removes those from the set.
Block sink(const Block& block, BufferSet& offered) {
  ByBuffer<std::vector<size_t>> users;
  BufferSet own;
  for (size_t i = 0; i < block.size(); ++i) {
    if (const auto* allocation = as<Allocate>(block[i]);
        allocation != nullptr && allocation->buffer->scope != Scope::Local)
      own.insert(allocation->buffer);
    for (const Buffer& buffer : effects_of(block[i]).touched()) users[buffer].push_back(i);
  }
  Block result;
  BufferSet sunk;
  for (size_t i = 0; i < block.size(); ++i) {
    const auto* loop = as<For>(block[i]);
    const auto* branch = as<If>(block[i]);
    const bool has_one_body = loop != nullptr || (branch != nullptr && branch->otherwise.empty());
    BufferSet candidates;
    for (const auto& [tile, positions] : users) {
      if (positions.front() != i || !(own.contains(tile) || offered.contains(tile))) continue;
      if (offered.contains(tile) && starts_afresh(block[i], tile)) {
        result.push_back(allocate(tile));
        sunk.insert(tile);
      } else if (has_one_body && positions.size() == 1 && !effects_of(head_of(block[i])).touches(tile)) {
        candidates.insert(tile);
      }
    }
    BufferSet left = candidates;
    result.push_back(as<Parallel>(block[i]) != nullptr ? block[i] : map_blocks(block[i], [&](const Block& body) {
      return sink(body, left);
    }));
    std::ranges::copy_if(candidates, std::inserter(sunk, sunk.end()),
                         [&](const Buffer& tile) { return !left.contains(tile); });
  }
  std::erase_if(offered, [&](const Buffer& tile) { return sunk.contains(tile); });
  std::erase_if(result, [&](const Stmt& stmt) {
    return as<Allocate>(stmt) != nullptr && own.contains(as<Allocate>(stmt)->buffer) &&
           sunk.contains(as<Allocate>(stmt)->buffer);
  });
  return result;
}

}  // namespace

void sink_allocations(Lowering& lowering) {
  if (!effects_of(lowering.kernel.body).escapes.empty()) return;
  BufferSet none;
  lowering.kernel.body = sink(lowering.kernel.body, none);
}

}  // namespace tw::gpu
