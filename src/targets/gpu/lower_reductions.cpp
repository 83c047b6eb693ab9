#include <numeric>

#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/crew.h"

// A reduction joins each thread's registers, then the lanes of a warp by shuffles, then the rest through shared memory.
// Every replica of a result joins the same values in the same order, so all agree to the bit.

namespace tw::gpu {
namespace {

constexpr int64_t kMostUnrolledParts = 32;

/// A part `(thread / weight) % extent` of the thread's number that moves along the reduced axis.
struct ThreadDigit {
  int64_t weight = 1;
  int64_t extent = 1;
};

class ReductionLowering {
 public:
  ReductionLowering(const Crew& crew, const Stmt& stmt)
      : crew_(crew),
        reduce_(*as<Reduce>(stmt)),
        span_(stmt->span),
        source_(crew.layout_of(reduce_.source.buffer)),
        result_(crew.layout_of(reduce_.destination.buffer)),
        totals_(crew.registers_of(reduce_.destination.buffer)) {
    if (crew.lowering.plan.partial_sums.contains(reduce_.destination.buffer)) return;
    const int64_t width = crew.lowering.device.shuffle_width(crew.size);
    int64_t weight = 1;
    for (const Digit& digit : source_.threads) {
      if (digit.axis == reduce_.axis) {
        const int64_t lanes = width % weight == 0 ? std::gcd(digit.extent, width / weight) : 1;
        for (int64_t bit = 1; bit < lanes; bit *= 2) lane_masks_.push_back(bit * weight);
        if (digit.extent > lanes) distant_.push_back({weight * lanes, digit.extent / lanes});
      }
      weight *= digit.extent;
    }
  }

  Block run() {
    Block result{for_each_total([&](const Var& /*reg*/, const Expr& total) { return Block{reset(total)}; }),
                 join_registers()};
    for (const int64_t mask : lane_masks_) {
      result.push_back(for_each_total([&](const Var& /*reg*/, const Expr& total) {
        const Var other = make_var("other", totals_->dtype);
        return Block{make_stmt(Instruction{Opcode::ShuffleXor, {load(total), integer(mask)}, other}, span_),
                     join(total, other)};
      }));
    }
    if (!distant_.empty()) append(result, join_through_shared());
    return result;
  }

 private:
  Stmt for_each_total(const std::function<Block(const Var&, const Expr&)>& body) const {
    return repeat(
        "r", count(result_.registers), LoopKind::Share,
        [&](const Var& reg) { return body(reg, element(totals_, reg)); }, span_);
  }

  [[nodiscard]] Stmt reset(const Expr& total) const {
    return store(total, reduce_.combiner.identity(totals_->dtype), span_);
  }

  [[nodiscard]] Stmt join(const Expr& total, const Expr& value) const {
    return store(total, reduce_.combiner.join(load(total), value), span_);
  }

  [[nodiscard]] Stmt join_registers() const {
    const auto one = [&](const Var& reg) {
      const Expr total = element(totals_, register_of(result_, element_at(source_, integer(0), reg)));
      const Expr value = load(element(crew_.registers_of(reduce_.source.buffer), reg));
      const Expr exists = is_inside(source_, element_at(source_, crew_.thread, reg));
      return Block{when(exists, {join(total, reduce_.combiner.prepare(totals_->dtype, value))}, span_)};
    };
    return repeat("r", count(source_.registers), LoopKind::Share, one, span_);
  }

  [[nodiscard]] Block join_through_shared() const {
    Expr part = integer(0);
    int64_t parts = 1;
    for (const ThreadDigit& digit : distant_) {
      part = part + crew_.thread / digit.weight % digit.extent * parts;
      parts *= digit.extent;
    }
    Expr speaks = is_first_replica(source_, crew_.thread);
    for (const int64_t mask : lane_masks_) speaks = both(speaks, eq(crew_.thread / mask % 2, 0));
    Shape shape = result_.shape;
    shape[reduce_.axis] = parts;
    const Buffer partials =
        make_tile(reduce_.destination.buffer->name + "_partials", totals_->dtype, Scope::Shared, shape, span_);
    const auto partial = [&](const Var& reg, const Expr& which, const Expr& mask) {
      std::vector<Expr> at = element_at(result_, crew_.thread, reg);
      const Expr exists = both(mask, is_inside(result_, at));
      at[reduce_.axis] = which;
      return place(partials, at, exists);
    };
    const Stmt publish = for_each_total([&](const Var& reg, const Expr& total) {
      return Block{store(partial(reg, part, speaks), load(total), span_)};
    });
    const Stmt gather = for_each_total([&](const Var& reg, const Expr& total) {
      const auto one = [&](const Var& which) { return Block{join(total, load(partial(reg, which, boolean(true))))}; };
      return Block{
          reset(total),
          repeat("part", parts, parts <= kMostUnrolledParts ? LoopKind::Unrolled : LoopKind::Serial, one, span_)};
    });
    return {allocate(partials), publish, gather};
  }

  const Crew& crew_;
  const Reduce& reduce_;
  Span span_;
  const Layout& source_;
  const Layout& result_;
  Buffer totals_;
  std::vector<int64_t> lane_masks_;
  std::vector<ThreadDigit> distant_;
};

}  // namespace

Block lower_reduction(const Crew& crew, const Stmt& stmt) { return ReductionLowering(crew, stmt).run(); }

}  // namespace tw::gpu
