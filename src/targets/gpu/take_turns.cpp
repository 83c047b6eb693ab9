#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"

// One right to issue products goes round the warpgroups. Each has a numbered barrier, at which it waits and the one
// before it arrives. A turn holds no barrier and frees no stage, so whoever waits for it holds up nothing that its
// holder needs.

namespace tw::gpu {
namespace {

/// Barrier 0 is the block's.
constexpr int kFirstBarrier = 1;
/// Where products outweigh scalar work by more than this, turns gain nothing on an H100.
constexpr int64_t kMostCyclesForEachValue = 3;

bool waits_or_frees(const Stmt& stmt) {
  return any_of(Block{stmt}, [](const Stmt& inner) {
    const auto* machine = as<Instruction>(inner);
    return machine != nullptr && (machine->opcode == Opcode::WgmmaWait || machine->opcode == Opcode::MbarrierArrive ||
                                  machine->opcode == Opcode::MbarrierArriveRemote);
  });
}

bool holds_product(const Stmt& stmt) { return holds<Wgmma>(Block{stmt}); }

/// What one thread does in a block for certain.
struct Work {
  int64_t tensor_cycles = 0;
  int64_t values = 0;

  void add(const Block& block, int64_t times) {
    for (const Stmt& stmt : block) {
      if (const auto* product = as<Wgmma>(stmt)) tensor_cycles += times * product->n / 2;
      if (const auto* write = as<Store>(stmt)) values += times * write->value->lanes;
      if (const auto* loop = as<For>(stmt)) add(loop->body, times * as_int(loop->end - loop->begin).value_or(1));
    }
  }
};

class Turns {
 public:
  Turns(const Kernel& kernel, const Role& role)
      : groups_(role.count / kWarpGroup), group_((kernel.thread - role.first) / kWarpGroup), span_(kernel.span) {}

  /// The last warpgroup hands the first its first turn, and the first takes back the one that is left at the end.
  [[nodiscard]] Block around(const Block& body) const {
    Block result{when(eq(group_, groups_ - 1), {pass()}, span_)};
    append(result, body);
    result.push_back(when(eq(group_, 0), {take()}, span_));
    return result;
  }

  /// A round with its products as one turn. Nothing unless it issues them all together, and has much scalar work.
  [[nodiscard]] std::optional<Block> in_round(Block round) const {
    const auto first = std::ranges::find_if(round, holds_product);
    const auto end = std::find_if(round.rbegin(), round.rend(), holds_product).base();
    if (first == round.end() || std::any_of(first, end, waits_or_frees) || holds<Barrier>(round)) return std::nullopt;
    Work work;
    work.add(round, 1);
    if (work.tensor_cycles == 0 || work.tensor_cycles > kMostCyclesForEachValue * work.values || jumps_out(round))
      return std::nullopt;
    const auto before = first - round.begin();
    round.insert(end, pass());
    round.insert(round.begin() + before, take());
    return round;
  }

 private:
  [[nodiscard]] Stmt take() const { return make_stmt(Barrier{group_ + kFirstBarrier, integer(2 * kWarpGroup)}, span_); }
  [[nodiscard]] Stmt pass() const {
    return instruction(Opcode::BarrierArrive, {(group_ + 1) % groups_ + kFirstBarrier, integer(2 * kWarpGroup)}, span_);
  }

  int64_t groups_;
  Expr group_;
  Span span_;
};

Stmt with_turns(const Lowering& lowering, const Stmt& stmt) {
  const auto* role = as<Role>(stmt);
  if (role == nullptr || role->count < 2 * kWarpGroup) return stmt;
  const Turns turns(lowering.kernel, *role);
  const Block body = rewrite(role->body, [&](const Stmt& inner) -> std::optional<Block> {
    const auto* loop = as<For>(inner);
    const auto round = loop != nullptr && loop->kind == LoopKind::Pipelined ? turns.in_round(loop->body) : std::nullopt;
    if (!round) return std::nullopt;
    lowering.context.note(inner->span, "gemm", "the warpgroups take turns to issue their products");
    return Block{map_blocks(inner, [&](const Block& /*old*/) { return *round; })};
  });
  return body == role->body ? stmt : map_blocks(stmt, [&](const Block& /*old*/) { return turns.around(body); });
}

}  // namespace

void take_turns(Lowering& lowering) {
  Block& body = lowering.kernel.body;
  const bool numbers_barriers =
      any_of(body, [](const Stmt& stmt) { return as<Barrier>(stmt) != nullptr && as<Barrier>(stmt)->id; });
  if (!lowering.context.options.take_turns || numbers_barriers || lowering.plan.hand_scheduled) return;
  for (Stmt& stmt : body) stmt = with_turns(lowering, stmt);
}

}  // namespace tw::gpu
