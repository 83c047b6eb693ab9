#include <algorithm>

#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"

// The hardware runs atomics on one address one after another, and adds floats in shared memory by a loop that retries.

namespace tw::gpu {
namespace {

class AtomicJoiner {
 public:
  AtomicJoiner(Lowering& lowering, int width) : lowering_(lowering), width_(width), uniformity_(lowering.kernel) {
    definitions_[lowering.kernel.thread] = warp_ * width_ + lane_;
  }

  Block run() {
    Facts facts = lowering_.facts();
    facts.bind_range(warp_, integer(0), integer(lowering_.kernel.threads / width_));
    facts.bind_range(lane_, integer(0), integer(width_));
    return rewrite_with_facts(lowering_.kernel.body, facts, [&](const Stmt& stmt, const Facts& here) {
      constexpr uint32_t kLargestIndex = 64;
      if (const auto* let = as<Let>(stmt)) {
        const Expr value = substitute(let->value, definitions_);
        definitions_[let->var] = value->reads_memory || value->size > kLargestIndex ? let->var : value;
      }
      // Shuffles need every lane.
      if (is_control(stmt) && uniformity_.has_uniform_control(stmt)) return std::optional<Block>();
      const auto* atomic = as<Atomic>(stmt);
      return std::optional(atomic != nullptr && can_join(*atomic, here) ? joined(*atomic, stmt->span) : Block{stmt});
    });
  }

 private:
  [[nodiscard]] bool can_join(const Atomic& atomic, const Facts& facts) const {
    const DType dtype = atomic.value->dtype;
    if (atomic.previous || atomic.order != MemoryOrder::Relaxed || atomic.value->lanes > 1 || bits(dtype) < 32 ||
        (is_float(dtype) && atomic.op != Op::Add) || !is_memory(atomic.place->buffer) || calls_extern(atomic.value)) {
      return false;
    }
    return std::ranges::all_of(atomic.place->args, [&](const Expr& operand) {
      const Expr simple = facts.simplify(substitute(operand, definitions_));
      return !uses(simple, lane_) && uniformity_.is_uniform(simple);
    });
  }

  Block joined(Atomic atomic, const Span& span) {
    lowering_.context.note(span, "atomic", "the threads of a warp update one address, so they join their values first");
    const Combiner combiner{atomic.op};
    const DType dtype = atomic.value->dtype;
    Var total = make_var("total", dtype);
    Block result{make_stmt(Let{total, select(mask_of(atomic.place), atomic.value, combiner.identity(dtype))}, span)};
    for (int64_t mask = 1; mask < width_; mask *= 2) {
      const Var other = make_var("other", dtype);
      result.push_back(make_stmt(Instruction{Opcode::ShuffleXor, {total, integer(mask)}, other}, span));
      const Expr sum = combiner.join(total, other);
      total = make_var("total", dtype);
      result.push_back(make_stmt(Let{total, sum}, span));
    }
    const Expr is_first = eq(lowering_.kernel.thread % width_, 0);
    atomic.place = place(atomic.place->buffer, indices_of(atomic.place), both(is_first, mask_of(atomic.place)));
    atomic.value = total;
    result.push_back(make_stmt(atomic, span));
    return result;
  }

  Lowering& lowering_;
  /// The lanes that join their values.
  int width_;
  Uniformity uniformity_;
  Var warp_ = make_var("warp");
  Var lane_ = make_var("lane");
  /// Snapshots, spelled out in terms of those two.
  Substitution definitions_;
};

}  // namespace

void join_atomics(Lowering& lowering) {
  const int width = lowering.device.shuffle_width(lowering.kernel.threads);
  if (width > 1) lowering.kernel.body = AtomicJoiner(lowering, width).run();
}

}  // namespace tw::gpu
