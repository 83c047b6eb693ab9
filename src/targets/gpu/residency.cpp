#include "targets/gpu/residency.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/gpu/passes.h"
#include "targets/gpu/threads.h"

// A block that reduces a row loads, then exchanges, then stores, and memory idles unless another block fills the gaps.
// Told of no other block, the assembler spends all the registers there are on loading early, and leaves room for none.

namespace tw::gpu {
namespace {

constexpr int64_t kMostResidentThreads = 1536;
constexpr int64_t kMostResidentBlocks = 16;
constexpr int64_t kResidentWorkingRegisters = 24;
/// For each value past these, the assembler wants another register for loads in flight, and spills without it.
constexpr int64_t kShortRowRegisters = 40;
/// Less would gain little, and leave a long formula no room.
constexpr int64_t kFewestRegisters = 64;

/// Fragments that only reductions read. Each element is joined as soon as it is made.
BufferSet passing_terms(const Block& body) {
  BufferSet terms;
  const Block rest = rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* reduce = as<Reduce>(stmt);
    if (reduce == nullptr) return std::nullopt;
    terms.insert(root(reduce->source.buffer));
    return Block{};
  });
  for (const Buffer& buffer : effects_of(rest).reads) terms.erase(buffer);
  return terms;
}

}  // namespace

std::optional<int64_t> row_words(const Block& body) {
  const auto holds_more = [](const Stmt& stmt) {
    const auto* allocation = as<Allocate>(stmt);
    return as<Gemm>(stmt) != nullptr ||
           (allocation != nullptr && allocation->buffer->scope == Scope::Local && tile_bytes(allocation->buffer) > 8);
  };
  if (any_of(body, holds_more) || !holds<Reduce>(body)) return std::nullopt;
  const BufferSet terms = passing_terms(body);
  int64_t largest = 0;
  const int64_t held = peak_fragment_words(body, [&](const Buffer& fragment) {
    // Narrow elements are widened for arithmetic, and the assembler keeps them so.
    const int64_t words = product(tile_shape(fragment)) * ceil_div(bits(fragment->dtype), 32);
    largest = std::max(largest, words);
    return terms.contains(fragment) ? 0 : words;
  });
  return std::max(held, largest);
}

void plan_residency(Lowering& lowering) {
  const Plan& plan = lowering.plan;
  Kernel& kernel = lowering.kernel;
  // Register budgets count on the launch's share of the register file.
  if (!plan.products.empty() || holds<Role>(kernel.body)) return;
  const int64_t threads = round_up(kernel.threads, lowering.device.warp_size);
  const int64_t held = round_up(plan.registers + std::max<int64_t>(plan.registers - kShortRowRegisters, 0), 8);
  const int64_t registers = std::max(held + kResidentWorkingRegisters, kFewestRegisters);
  const int64_t planned = plan.reduces_rows ? kRegisterFile / (threads * registers) : 1;
  const int64_t wanted = lowering.context.options.plan.blocks_per_multiprocessor.value_or(planned);
  int blocks = static_cast<int>(std::min({wanted, kMostResidentThreads / threads, kMostResidentBlocks}));
  while (blocks > 1 && kernel.launch.shared_bytes > lowering.device.shared_bytes_for(blocks)) --blocks;
  if (blocks <= 1) return;
  kernel.launch.blocks_per_multiprocessor = blocks;
  lowering.context.note(kernel.span, "threads",
                        fmt::format("registers are limited so that {} blocks share a multiprocessor", blocks));
}

}  // namespace tw::gpu
