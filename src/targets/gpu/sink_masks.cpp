#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/fragments.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

/// The one store that a statement makes, with a branch between two stores to one place as a choice of values.
std::optional<Store> as_store(const Stmt& stmt) {
  if (const auto* write = as<Store>(stmt)) return *write;
  const auto* branch = as<If>(stmt);
  if (branch == nullptr || branch->then.size() != 1 || branch->otherwise.size() != 1) return std::nullopt;
  const std::optional<Store> yes = as_store(branch->then[0]);
  const std::optional<Store> no = as_store(branch->otherwise[0]);
  if (!yes || !no || yes->place != no->place) return std::nullopt;
  return Store{yes->place, select(branch->condition, yes->value, no->value)};
}

/// `sum` plus whichever constant `choice` picks; null if it may pick anything else.
Expr added(const Expr& choice, const Expr& sum) {
  if (choice->op == Op::Const) return choice->bits == 0 ? sum : sum + cast(sum->dtype, choice);
  // Python's whole numbers make a choice of integers, which is then converted.
  const Expr& inner = choice->op == Op::Cast && choice->dtype == sum->dtype ? choice->args[0] : choice;
  if (inner->op != Op::Select) return {};
  const Expr yes = added(inner->args[1], sum);
  const Expr no = added(inner->args[2], sum);
  return yes && no ? select(inner->args[0], yes, no) : Expr();
}

/// For a loop that fills a fragment with a choice of constants: that fragment, and the loop that adds them instead.
std::pair<Buffer, Stmt> fill_as_addition(const Stmt& stmt) {
  const auto* found = as<Parallel>(stmt);
  if (found == nullptr || found->body.empty()) return {};
  Parallel loop = *found;
  const std::optional<Store> write = as_store(loop.body.back());
  const auto is_let = [](const Stmt& inner) { return as<Let>(inner) != nullptr; };
  if (!write || write->value->op == Op::Const || !std::all_of(loop.body.begin(), loop.body.end() - 1, is_let))
    return {};
  const Buffer& sums = write->place->buffer;
  // Narrower sums would be rounded twice.
  if (sums->scope != Scope::Fragment || bits(sums->dtype) < 32 || !overwrites(loop, sums)) return {};
  const Expr value = added(write->value, load(write->place));
  if (!value) return {};
  loop.body.back() = store(write->place, value, loop.body.back()->span);
  return {sums, make_stmt(loop, stmt->span)};
}

Block sink(const Function& function, Block block) {
  for (size_t i = block.size(); i-- > 0;) {
    block[i] = map_blocks(block[i], [&](const Block& inner) { return sink(function, inner); });
    const std::pair<Buffer, Stmt> addition = fill_as_addition(block[i]);
    if (!addition.first) continue;
    const auto mask = block.begin() + static_cast<ptrdiff_t>(i);
    const Effects effects = effects_of(*mask);
    const auto user = std::find_if(mask + 1, block.end(), [&](const Stmt& stmt) {
      return depends(function, effects, effects_of(stmt)) || jumps_out(Block{stmt});
    });
    const auto* found = user != block.end() ? as<Gemm>(*user) : nullptr;
    if (found == nullptr || found->asynchronous || found->c.buffer != addition.first || !found->c.is_whole() ||
        found->clear != boolean(false) || root(found->a.buffer) == root(addition.first) ||
        root(found->b.buffer) == root(addition.first)) {
      continue;
    }
    Gemm product = *found;
    product.clear = boolean(true);
    *user = make_stmt(product, (*user)->span);
    *mask = addition.second;
    std::rotate(mask, mask + 1, user + 1);
  }
  return block;
}

}  // namespace

void sink_masks(Lowering& lowering) { lowering.kernel.body = sink(lowering.function, lowering.kernel.body); }

}  // namespace tw::gpu
