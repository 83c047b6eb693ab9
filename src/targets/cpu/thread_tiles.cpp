#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/passes.h"
#include "transform/expand_tiles.h"

namespace tw::cpu {
namespace {

bool is_per_thread(const Stmt& stmt, const Uniformity& uniformity) {
  bool found = false;
  for_each_region(stmt, [&](const Region& region) { found = found || region.buffer->scope == Scope::Local; });
  // Products, reductions and scans of the block's tiles are done once, whoever reaches them.
  if (as<Copy>(stmt) != nullptr || as<Fill>(stmt) != nullptr) {
    for_each_expr(stmt, [&](const Expr& expr) { found = found || !uniformity.is_uniform(expr); });
  }
  return found;
}

Block serialize(const Block& expansion) {
  Block result = rewrite(expansion, [](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = as<Parallel>(stmt);
    if (loop == nullptr) return std::nullopt;
    return nest(loop->vars, loop->extents, loop->body);
  });
  for (const Stmt& stmt : expansion) {
    if (const auto* temporary = as<Allocate>(stmt)) result = relocate(result, temporary->buffer, Scope::Local);
  }
  return result;
}

}  // namespace

Kernel expand_thread_tiles(const Kernel& kernel, const Job& job) {
  const Uniformity uniformity(kernel);
  Kernel result = kernel;
  result.body = rewrite_with_facts(kernel.body, Facts(job.function, kernel),
                                   [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
                                     if (!is_per_thread(stmt, uniformity)) return std::nullopt;
                                     return serialize(expand_tile_operation(job.function, stmt, facts));
                                   });
  return result;
}

}  // namespace tw::cpu
