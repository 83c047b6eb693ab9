#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

Block::iterator first_touch(Block::iterator begin, Block::iterator end, const Buffer& buffer) {
  return std::find_if(begin, end, [&](const Stmt& stmt) { return effects_of(stmt).touches(buffer); });
}

/// The product with `condition` added to its clear flag; null if the statement is no product into `accumulator`.
Stmt clearing(const Stmt& stmt, const Buffer& accumulator, const Expr& condition) {
  const auto* gemm = as<Gemm>(stmt);
  if (gemm == nullptr || gemm->c.buffer != accumulator || effects_of(gemm->clear).touches(accumulator)) return nullptr;
  Gemm result = *gemm;
  result.clear = either(condition, gemm->clear);
  return make_stmt(result, stmt->span);
}

/// What replaces `user`, the first statement after `fill` to touch its buffer, if the fill can then be dropped.
std::optional<Block> absorb(const Stmt& fill, const Stmt& user) {
  const Buffer& accumulator = as<Fill>(fill)->destination.buffer;
  if (const Stmt product = clearing(user, accumulator, boolean(true))) return Block{product};
  const auto* found = as<For>(user);
  if (found == nullptr || found->begin->reads_memory || found->end->reads_memory || jumps_out(found->body))
    return std::nullopt;
  For loop = *found;
  const auto first = first_touch(loop.body.begin(), loop.body.end(), accumulator);
  const Stmt product = clearing(*first, accumulator, eq(loop.var, loop.begin));
  if (!product) return std::nullopt;
  *first = product;
  return Block{make_stmt(loop, user->span), when(le(loop.end, loop.begin), {fill}, fill->span)};
}

/// The wgmma accumulator that the statement sets to zero, whole; or null.
Buffer cleared_by(const Stmt& stmt, const Plan& plan) {
  const auto* fill = as<Fill>(stmt);
  if (fill == nullptr || !fill->destination.is_whole() || fill->value != constant({fill->value->dtype, 0}))
    return nullptr;
  const auto product = plan.products.find(fill->destination.buffer);
  return product != plan.products.end() && product->second.unit == Unit::Wgmma ? fill->destination.buffer : nullptr;
}

Block fold(Block block, const Plan& plan) {
  for (size_t i = block.size(); i-- > 0;) {
    const Stmt stmt = block[i] = map_blocks(block[i], [&](const Block& inner) { return fold(inner, plan); });
    const auto* branch = as<If>(stmt);
    const bool is_conditional = branch != nullptr && branch->then.size() == 1 && !branch->condition->reads_memory;
    const Buffer accumulator = cleared_by(is_conditional ? branch->then[0] : stmt, plan);
    if (!accumulator) continue;
    const auto position = block.begin() + static_cast<ptrdiff_t>(i);
    const auto user = first_touch(position + 1, block.end(), accumulator);
    if (user == block.end() || jumps_out(Block(position, user))) continue;
    if (is_conditional) {
      const Stmt product = clearing(*user, accumulator, branch->condition);
      if (!product) continue;
      *user = product;
      *position = when(negation(branch->condition), branch->otherwise, stmt->span);
    } else if (const std::optional<Block> replacement = absorb(stmt, *user)) {
      block.insert(block.erase(user), replacement->begin(), replacement->end());
      block.erase(block.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  return block;
}

}  // namespace

void fold_clears(Lowering& lowering) { lowering.kernel.body = fold(lowering.kernel.body, lowering.plan); }

}  // namespace tw::gpu
