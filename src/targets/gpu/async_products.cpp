#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "support/error.h"
#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"
#include "targets/gpu/roles.h"
#include "targets/gpu/units.h"

// The products that a program starts and awaits itself.

namespace tw::gpu {
namespace {

const Gemm* started_product(const Stmt& stmt) {
  const auto* gemm = as<Gemm>(stmt);
  return gemm != nullptr && gemm->asynchronous ? gemm : nullptr;
}

[[noreturn]] void refuse_wgmma(const Span& span, std::string_view obstacle) {
  refuse(span, "T.wgmma_gemm cannot use wgmma here: {}; T.gemm takes any tile on any device", obstacle);
}

/// For each fragment that a product in flight may use: the fewest and the most products that may have started since the
/// last one that does.
using Ages = ByBuffer<std::pair<int64_t, int64_t>>;

void join_ages(Ages& into, const Ages& other) {
  for (const auto& [fragment, age] : other) {
    auto& known = into.try_emplace(fragment, age).first->second;
    known = {std::min(known.first, age.first), std::max(known.second, age.second)};
  }
}

/// The CUDA compiler cannot see that a wait defines an accumulator, so each wait pins the fragments that it may retire.
/// It pins no other, since ptxas would take a move of registers in flight as a reason to serialise.
class Pinner {
 public:
  explicit Pinner(const Block& body) {
    visit(body, [&](const Stmt& stmt) {
      const Gemm* gemm = started_product(stmt);
      if (gemm != nullptr && gemm->a.buffer->scope == Scope::Fragment) left_operands_.insert(gemm->a.buffer);
    });
  }

  /// What is left in flight is awaited at the end.
  Block run(const Block& block, const Span& span) {
    Ages ages;
    Block result = walk(block, ages);
    if (ages.empty()) return result;
    result.push_back(instruction(Opcode::WgmmaWait, {integer(0)}, span));
    append(result, retire_older(0, ages, span));
    return result;
  }

 private:
  /// No wait leaves more products pending.
  static constexpr int64_t kOldest = 7;

  Block walk(const Block& block, Ages& ages) {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* machine = as<Instruction>(stmt);
      result.push_back(step(stmt, ages));
      if (const auto* allocation = as<Allocate>(stmt)) ended_.erase(allocation->buffer);
      if (as<Parallel>(stmt) != nullptr && !ages.empty()) append(result, rewrite_operands(stmt));
      if (machine != nullptr && machine->opcode == Opcode::WgmmaWait)
        append(result, retire_older(as_int(machine->args[0]).value(), ages, stmt->span));
    }
    for (const Stmt& stmt : block) {
      if (const auto* allocation = as<Allocate>(stmt)) ended_.insert(allocation->buffer);
    }
    return result;
  }

  Stmt step(const Stmt& stmt, Ages& ages) {
    if (const Gemm* gemm = started_product(stmt)) {
      for (auto& [fragment, age] : ages) age = {std::min(age.first + 1, kOldest), std::min(age.second + 1, kOldest)};
      for (const Buffer& buffer : {gemm->a.buffer, gemm->c.buffer}) {
        if (buffer->scope == Scope::Fragment) ages[buffer] = {0, 0};
      }
    } else if (as<Break>(stmt) != nullptr || as<Continue>(stmt) != nullptr) {
      join_ages(at_jumps_, ages);
    } else if (as<Role>(stmt) != nullptr) {
      return map_blocks(stmt, [&](const Block& body) { return run(body, stmt->span); });
    } else if (as<If>(stmt) != nullptr) {
      const Ages before = std::exchange(ages, {});
      return map_blocks(stmt, [&](const Block& body) {
        Ages inside = before;
        Block result = walk(body, inside);
        join_ages(ages, inside);
        return result;
      });
    } else if (is_control(stmt)) {
      return map_blocks(stmt, [&](const Block& body) { return walk_loop(body, ages); });
    }
    return stmt;
  }

  Block walk_loop(const Block& body, Ages& ages) {
    const Ages outer_jumps = std::exchange(at_jumps_, {});
    Block result;
    Ages entry;
    do {
      entry = ages;
      result = walk(body, ages);
      join_ages(ages, entry);
      join_ages(ages, at_jumps_);
    } while (ages != entry);
    at_jumps_ = outer_jumps;
    return result;
  }

  /// While a product is in flight, ptxas lets an instruction define the operand of a later one, but not a plain move.
  [[nodiscard]] Block rewrite_operands(const Stmt& writer) const {
    Block pins;
    for (const Buffer& fragment : effects_of(writer).writes) {
      if (left_operands_.contains(fragment))
        pins.push_back(instruction(Opcode::PinRegisters, {first_element(fragment), integer(1)}, writer->span));
    }
    return pins;
  }

  static Expr first_element(const Buffer& fragment) { return place(fragment, {integer(0), integer(0)}); }

  Block retire_older(int64_t pending, Ages& ages, const Span& span) const {
    Block pins;
    for (auto& [fragment, age] : ages) {
      if (age.second < pending) continue;
      if (!ended_.contains(fragment))
        pins.push_back(instruction(Opcode::PinRegisters, {first_element(fragment)}, span));
      age.second = pending - 1;
    }
    std::erase_if(ages, [&](const auto& entry) { return entry.second.first >= pending; });
    return pins;
  }

  BufferSet left_operands_;
  Ages at_jumps_;
  /// Fragments whose scope has ended.
  BufferSet ended_;
};

/// A product that now works on a tile of the compiler's cannot stay in flight: the program does not know when that tile
/// is used. To wait at once is always right.
Stmt settled(Lowering& lowering, const Stmt& stmt) {
  Gemm gemm = *as<Gemm>(stmt);
  Plan& plan = lowering.plan;
  if (!plan.is_wgmma(gemm)) refuse_wgmma(stmt->span, "another product into this accumulator needs a slower unit");
  for (const Buffer& buffer : {gemm.c.buffer, gemm.a.buffer, gemm.b.buffer}) {
    if (plan.in_flight.contains(buffer)) {
      if (buffer->scope == Scope::Shared) plan.exclusive.insert(root(buffer));
      continue;
    }
    lowering.context.note(stmt->span, "gemm",
                          fmt::format("T.wgmma_gemm waits at once, since it works through '{}'", buffer->name));
    gemm.asynchronous = false;
    return make_stmt(gemm, stmt->span);
  }
  return stmt;
}

}  // namespace

void admit_async_products(Lowering& lowering) {
  if (!lowering.plan.hand_scheduled) return;
  const UnitChooser chooser(lowering);
  visit_with_facts(lowering.kernel.body, lowering.facts(), [&](const Stmt& stmt, const Facts& facts) {
    const Gemm* gemm = started_product(stmt);
    if (gemm == nullptr) return;
    const UnitChoice choice = chooser.choose(*gemm, facts, threads_at(lowering, facts));
    if (choice.plan.unit != Unit::Wgmma) refuse_wgmma(stmt->span, choice.obstacle);
    if (awaits_splitting(lowering, *gemm))
      lowering.context.note(stmt->span, "gemm", "T.wgmma_gemm waits at once, since float32 takes three products");
    lowering.plan.in_flight.insert({gemm->a.buffer, gemm->b.buffer, gemm->c.buffer});
  });
}

void settle_async_products(Lowering& lowering) {
  if (!lowering.plan.hand_scheduled) return;
  Block& body = lowering.kernel.body;
  body = rewrite(body, [&](const Stmt& stmt) {
    return started_product(stmt) != nullptr ? std::optional(Block{settled(lowering, stmt)}) : std::nullopt;
  });
  const bool needs_waits = any_of(body, started_product);
  body = needs_waits ? Pinner(body).run(body, lowering.kernel.span) : rewrite(body, [](const Stmt& stmt) {
    const auto* machine = as<Instruction>(stmt);
    return machine != nullptr && machine->opcode == Opcode::WgmmaWait ? std::optional(Block{}) : std::nullopt;
  });
}

}  // namespace tw::gpu
