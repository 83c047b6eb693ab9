#include <algorithm>
#include <utility>

#include "analysis/uniformity.h"
#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"

namespace tw::gpu {
namespace {

/// Accesses to memory that no barrier has yet ordered against what follows.
struct Pending {
  BufferSet reads;
  BufferSet writes;
  BufferSet atomics;
  /// Shared buffers written by threads since the last proxy fence.
  BufferSet unfenced;
  /// Those whose fence no barrier has yet made known to other threads.
  BufferSet fenced;

  bool operator==(const Pending&) const = default;
  void add(Pending other) {
    reads.merge(other.reads);
    writes.merge(other.writes);
    atomics.merge(other.atomics);
    unfenced.merge(other.unfenced);
    fenced.merge(other.fenced);
  }
  void pass_barrier() { *this = {.unfenced = std::move(unfenced)}; }
};

BufferSet wgmma_operands(const Block& block) {
  BufferSet result;
  visit(block, [&](const Stmt& stmt) {
    if (as<Wgmma>(stmt) != nullptr) result.merge(effects_of(stmt).reads);
  });
  std::erase_if(result, [](const Buffer& buffer) { return !is_memory(buffer); });
  return result;
}

class BarrierInserter {
 public:
  explicit BarrierInserter(const Lowering& lowering)
      : lowering_(lowering), uniformity_(lowering.kernel, lowering.plan.mirrored) {
    for (const SharedPlacement& placement : lowering.kernel.launch.placements)
      offsets_[placement.buffer] = placement.offset;
  }

  Block walk(const Block& block, Pending& pending, int depth) {
    Block result;
    for (const Stmt& stmt : block) step(stmt, pending, depth, result);
    return result;
  }

 private:
  void step(const Stmt& stmt, Pending& pending, int depth, Block& out) {
    const auto* barrier = as<Barrier>(stmt);
    const auto* machine = as<Instruction>(stmt);
    const auto* loop = as<For>(stmt);
    if ((barrier != nullptr && !barrier->id) || as<GridBarrier>(stmt) != nullptr) {
      pending.pass_barrier();
      out.push_back(stmt);
    } else if (machine != nullptr && machine->opcode == Opcode::WgmmaWait) {
      // Products that were in flight have read their operands until now, whatever barriers came between.
      pending.reads.insert(wgmma_operands_.begin(), wgmma_operands_.end());
      out.push_back(stmt);
    } else if (machine != nullptr && machine->opcode == Opcode::FenceProxyAsync) {
      pending.fenced.merge(std::exchange(pending.unfenced, {}));
      out.push_back(stmt);
    } else if (const auto* role = as<Role>(stmt)) {
      // The planner's producer only fills rings, which mbarriers order.
      Pending own;
      out.push_back(role->first >= lowering_.plan.threads ? stmt : map_blocks(stmt, [&](const Block& body) {
        return walk(body, own, depth);
      }));
    } else if (is_control(stmt) && (loop == nullptr || loop->kind != LoopKind::Share) &&
               uniformity_.has_uniform_control(stmt)) {
      step_into(stmt, pending, depth, out);
    } else {
      if (loop == nullptr || !lowering_.plan.edge_loops.contains(loop->var))
        order(Block{stmt}, pending, stmt->span, out);
      pending.add(accesses(Block{stmt}));
      out.push_back(stmt);
    }
  }

  void step_into(const Stmt& stmt, Pending& pending, int depth, Block& out) {
    if (const auto* loop = as<While>(stmt);
        loop != nullptr && conflict(accesses(loop->body), accesses(head_of(stmt)))) {
      // As a statement of the body, the test gets its barrier on every round.
      Block body{when(negation(loop->condition), {make_stmt(Break{}, stmt->span)}, stmt->span)};
      append(body, loop->body);
      step_into(make_stmt(While{boolean(true), body}, stmt->span), pending, depth, out);
      return;
    }
    const bool is_loop = as<If>(stmt) == nullptr;
    // What a loop needs from before it is ordered once, outside.
    order(is_loop ? Block{stmt} : head_of(stmt), pending, stmt->span, out);
    pending.add(accesses(head_of(stmt)));
    Pending after = is_loop ? pending : Pending{};
    out.push_back(map_blocks(stmt, [&](const Block& body) {
      Pending inside = pending;
      Block result = is_loop ? walk_loop(stmt, body, inside, depth + 1) : walk(body, inside, depth);
      after.add(inside);
      return result;
    }));
    pending = after;
  }

  /// A second walk orders each round against the one before. Where that would cost too much, or jumps leave the body
  /// early, every access of the body counts as pending at both its ends.
  Block walk_loop(const Stmt& loop, const Block& body, Pending& pending, int depth) {
    constexpr int kDeepestSecondWalk = 5;
    if (depth > kDeepestSecondWalk || jumps_out(body)) {
      const Pending all = accesses(body);
      pending.add(all);
      Block result = walk(body, pending, depth);
      pending.add(all);
      return result;
    }
    Pending entry = pending;
    Block result = walk(body, pending, depth);
    if (as<For>(loop) != nullptr && as<For>(loop)->var == lowering_.plan.tile_loop) {
      // Successive tiles are different blocks of the user's grid, which promise each other nothing.
      for (BufferSet* set : {&pending.reads, &pending.writes, &pending.atomics}) {
        std::erase_if(*set, [](const Buffer& buffer) { return buffer->scope == Scope::Global; });
      }
    }
    pending.add(entry);
    return pending == entry ? result : walk(result, pending, depth);
  }

  /// Adds to `out` the barrier and fence that `next` needs.
  void order(const Block& next, Pending& pending, const Span& span, Block& out) {
    const BufferSet operands = wgmma_operands(next);
    wgmma_operands_.insert(operands.begin(), operands.end());
    if (meet(operands, pending.unfenced)) {
      append(out, {instruction(Opcode::FenceProxyAsync, {}, span), make_stmt(Barrier{}, span)});
      pending = {};
    } else if (meet(operands, pending.fenced) || conflict(pending, accesses(next))) {
      out.push_back(make_stmt(Barrier{}, span));
      pending.pass_barrier();
    }
  }

  [[nodiscard]] Pending accesses(const Block& block) const {
    Effects effects = effects_of(block);
    // A buffer that only atomics touch here needs no order against other atomics.
    const Effects plain = effects.atomics.empty() ? effects : effects_of(rewrite(block, without_atomic));
    Pending result{plain.reads, plain.writes, effects.atomics, effects.writes};
    for (BufferSet* set : {&result.reads, &result.writes, &result.atomics, &result.unfenced}) {
      std::erase_if(*set, [&](const Buffer& buffer) {
        return !is_memory(buffer) || lowering_.plan.self_synchronized.contains(buffer);
      });
    }
    std::erase_if(result.unfenced, [](const Buffer& buffer) { return buffer->scope != Scope::Shared; });
    return result;
  }

  /// Keeps what the atomic's operands read.
  static std::optional<Block> without_atomic(const Stmt& stmt) {
    const auto* atomic = as<Atomic>(stmt);
    // Only plain additions commute with each other.
    if (atomic == nullptr || atomic->op != Op::Add || atomic->order != MemoryOrder::Relaxed || atomic->previous)
      return std::nullopt;
    Block result{make_stmt(Evaluate{atomic->value})};
    for (const Expr& operand : atomic->place->args) result.push_back(make_stmt(Evaluate{operand}));
    return result;
  }

  [[nodiscard]] bool conflict(const Pending& a, const Pending& b) const {
    return meet(a.writes, b.reads) || meet(a.writes, b.writes) || meet(a.writes, b.atomics) ||
           meet(a.reads, b.writes) || meet(a.reads, b.atomics) || meet(a.atomics, b.reads) || meet(a.atomics, b.writes);
  }

  [[nodiscard]] bool meet(const BufferSet& these, const BufferSet& those) const {
    return std::any_of(these.begin(), these.end(), [&](const Buffer& a) {
      return std::any_of(those.begin(), those.end(), [&](const Buffer& b) { return overlap(a, b); });
    });
  }

  [[nodiscard]] bool overlap(const Buffer& a, const Buffer& b) const {
    if (a->scope != Scope::Shared || b->scope != Scope::Shared) return may_alias(lowering_.function, a, b);
    return offsets_.at(a) < offsets_.at(b) + tile_bytes(b) && offsets_.at(b) < offsets_.at(a) + tile_bytes(a);
  }

  const Lowering& lowering_;
  Uniformity uniformity_;
  ByBuffer<int64_t> offsets_;
  BufferSet wgmma_operands_;
};

}  // namespace

void insert_barriers(Lowering& lowering) {
  Pending pending;
  lowering.kernel.body = BarrierInserter(lowering).walk(lowering.kernel.body, pending, 0);
}

}  // namespace tw::gpu
