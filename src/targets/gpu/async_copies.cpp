#include <fmt/core.h>

#include <utility>

#include "analysis/agreement.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/feeds.h"
#include "targets/gpu/group_moves.h"
#include "targets/gpu/passes.h"
#include "targets/gpu/products.h"
#include "targets/gpu/roles.h"
#include "targets/gpu/tma.h"
#include "transform/make_synchronous.h"

// The copies that a program starts and awaits itself. Where their engine cannot do one, the executing threads copy at
// once, which every wait of the program then finds done.

namespace tw::gpu {
namespace {

const AsyncCopy* as_tma(const Stmt& stmt) {
  const auto* started = as<AsyncCopy>(stmt);
  return started != nullptr && started->engine == AsyncCopy::Engine::Tma ? started : nullptr;
}

class CopyStarter {
 public:
  explicit CopyStarter(Lowering& lowering) : lowering_(lowering), plan_(lowering.plan), kernel_(lowering.kernel) {}

  void run() {
    find_obstacles();
    if (kernel_.launch.cluster > 1) find_disputed();
    by_threads_ = effects_of(without_engines());
    visit(kernel_.body, [&](const Stmt& stmt) { survey(stmt); });
    kernel_.body = rewrite_with_facts(kernel_.body, lowering_.facts(),
                                      [&](const Stmt& stmt, const Facts& facts) { return lower(stmt, facts); });
    // A block's shared memory must outlive its stores.
    if (stores_by_tma_) kernel_.body.push_back(instruction(Opcode::BulkWaitRead, {integer(0)}, kernel_.span));
    // Nor may it end while another block can still signal it.
    if (kernel_.launch.cluster > 1) kernel_.body.push_back(instruction(Opcode::ClusterSync, {}, kernel_.span));
  }

 private:
  [[nodiscard]] bool uses_tma(const Stmt& stmt) const { return as_tma(stmt) != nullptr && !obstacles_.contains(stmt); }

  /// What is left to the threads themselves.
  [[nodiscard]] Block without_engines() const {
    return rewrite(kernel_.body, [&](const Stmt& stmt) {
      const auto* gemm = as<Gemm>(stmt);
      if (gemm != nullptr && plan_.is_wgmma(*gemm)) return std::optional(thread_reads(*gemm));
      return uses_tma(stmt) ? std::optional(Block{}) : std::nullopt;
    });
  }

  void find_obstacles() {
    visit_with_facts(kernel_.body, lowering_.facts(), [&](const Stmt& stmt, const Facts& facts) {
      const AsyncCopy* started = as_tma(stmt);
      if (started == nullptr) return;
      if (std::string obstacle = obstacle_to_tma_copy(lowering_, started->copy, facts); !obstacle.empty())
        obstacles_[stmt] = std::move(obstacle);
    });
    // Nothing orders TMA against threads in global memory. A copy that falls to the threads may take others with it.
    for (size_t known = SIZE_MAX; std::exchange(known, obstacles_.size()) != obstacles_.size();) {
      const Effects effects = effects_of(without_engines());
      visit(kernel_.body, [&](const Stmt& stmt) {
        if (!uses_tma(stmt)) return;
        const Buffer& tensor = as_tma(stmt)->copy.global_side().buffer;
        const bool loads = static_cast<bool>(as_tma(stmt)->barrier);
        if (effects.follows_pointers ||
            may_alias(lowering_.function, tensor, loads ? effects.writes : effects.touched()))
          obstacles_[stmt] = fmt::format("threads of the kernel may also {} the tensor", loads ? "write" : "access");
      });
    }
  }

  void find_disputed() {
    BufferSet separate = effects_of(kernel_.body).writes;
    std::erase_if(separate, [&](const Buffer& buffer) {
      return buffer->scope == Scope::Local || plan_.self_synchronized.contains(buffer);
    });
    for (const Stmt& stmt :
         disputed_in_runs(lowering_.function, kernel_, kernel_.block_vars[0], kernel_.launch.cluster, separate)) {
      visit(Block{stmt}, [&](const Stmt& inner) { disputed_.insert(inner); });
    }
  }

  /// Empty if each block may fetch a part for all.
  [[nodiscard]] std::string_view obstacle_to_multicast(const Stmt& stmt) const {
    const Copy& copy = as<AsyncCopy>(stmt)->copy;
    if (disputed_.contains(stmt)) return "the blocks of a cluster are not proved to run it alike";
    // This block's fence would not cover what threads of the others did with their tiles.
    if (by_threads_.touches(copy.tile_side().buffer)) return "threads also use it";
    return can_multicast(lowering_, copy, kernel_.launch.cluster) ? "" : "it does not split evenly";
  }

  void survey(const Stmt& stmt) {
    const auto* started = as<AsyncCopy>(stmt);
    const auto* machine = as<Instruction>(stmt);
    stores_by_tma_ |= uses_tma(stmt) && !started->barrier;
    signals_copies_ |= machine != nullptr && machine->opcode == Opcode::CpAsyncArrive;
    if (started != nullptr) plan_.exclusive.insert(root(started->copy.tile_side().buffer));
    const bool uses_cp_async =
        started != nullptr ? as_tma(stmt) == nullptr : machine != nullptr && machine->opcode == Opcode::CpAsync;
    if (!uses_cp_async) return;
    const BufferSet tiles = effects_of(stmt).writes;
    plan_.exclusive.insert(tiles.begin(), tiles.end());
    by_cp_async_.insert(tiles.begin(), tiles.end());
  }

  std::optional<Block> lower(const Stmt& stmt, const Facts& facts) {
    if (uses_tma(stmt)) return by_tma(stmt, facts);
    if (as_tma(stmt) != nullptr) return by_threads(stmt);
    if (as<AsyncCopy>(stmt) != nullptr) return by_cp_async(stmt, facts);
    if (as<Instruction>(stmt) != nullptr) return lower_instruction(stmt, facts);
    // Copies that signal an mbarrier land after their thread's last chance to fence them.
    const auto* gemm = as<Gemm>(stmt);
    if (gemm != nullptr && signals_copies_ && plan_.is_wgmma(*gemm) &&
        (by_cp_async_.contains(gemm->a.buffer) || by_cp_async_.contains(gemm->b.buffer)))
      return Block{instruction(Opcode::FenceProxyAsync, {}, stmt->span), stmt};
    return std::nullopt;
  }

  Block by_tma(const Stmt& stmt, const Facts& facts) {
    const AsyncCopy& started = *as<AsyncCopy>(stmt);
    const Span& span = stmt->span;
    const Region& tile = started.copy.tile_side();
    const bool meets_threads = by_threads_.touches(tile.buffer);
    const int cluster = kernel_.launch.cluster;
    std::string how = "TMA";
    Expr rank;
    if (started.multicast && cluster > 1) {
      const std::string_view obstacle = obstacle_to_multicast(stmt);
      if (obstacle.empty()) rank = kernel_.block_vars[0] % cluster;
      how += rank ? " with multicast" : fmt::format(", without multicast since {}", obstacle);
    }
    describe(stmt, fmt::format("{}, with a {}-byte swizzle", how, plan_.swizzle_of(tile.buffer)));

    Block issue;
    if (started.barrier) {
      const Expr size = integer(bytes(tile.buffer->dtype, product(tile.extents)));
      issue.push_back(instruction(Opcode::MbarrierExpect, {facts.simplify(started.barrier), size}, span));
    }
    append(issue, move_by_tma(lowering_, started.copy, started.barrier, rank, span));
    if (!started.barrier) issue.push_back(instruction(Opcode::BulkCommit, {}, span));
    Block result = meets_threads ? Block{instruction(Opcode::FenceProxyAsync, {}, span)} : Block{};
    result.push_back(when(eq(kernel_.thread, team_at(lowering_, facts).first), issue, span));
    return result;
  }

  /// To the program, the first thread alone does this: its waits come before all of the copy, and its arrivals after.
  Block by_threads(const Stmt& stmt) {
    const AsyncCopy& started = *as<AsyncCopy>(stmt);
    const Span& span = stmt->span;
    describe(stmt, fmt::format("threads that wait for it, not TMA ({})", obstacles_.at(stmt)));
    Block result{make_stmt(Barrier{}, span), make_stmt(started.copy, span)};
    if (lowering_.device.is_hopper()) result.push_back(instruction(Opcode::FenceProxyAsync, {}, span));
    result.push_back(make_stmt(Barrier{}, span));
    // An empty group keeps the program's count of pending stores right.
    if (!started.barrier && stores_by_tma_) result.push_back(instruction(Opcode::BulkCommit, {}, span));
    return result;
  }

  Block by_cp_async(const Stmt& stmt, const Facts& facts) {
    const Stmt load = make_stmt(as<AsyncCopy>(stmt)->copy, stmt->span);
    describe(stmt, "cp.async where rows are aligned to 4 bytes");
    Block result = as_asynchronous_loops(lowering_, load, facts);
    result.push_back(instruction(Opcode::CpAsyncCommit, {}, stmt->span));
    return result;
  }

  std::optional<Block> lower_instruction(const Stmt& stmt, const Facts& facts) {
    const Opcode opcode = as<Instruction>(stmt)->opcode;
    if ((opcode == Opcode::BulkWait || opcode == Opcode::BulkWaitRead) && !stores_by_tma_) return Block{};
    if (opcode != Opcode::CpAsync) return std::nullopt;
    const Stmt plain = make_stmt(as_element_loop(stmt), stmt->span);
    const For& loop = *as<For>(plain);
    const Facts inside = facts.inside(plain, loop.body);
    const Stmt write = map_exprs(loop.body[0], [&](const Expr& expr) { return inside.simplify(expr); });
    if (auto started = asynchronous_move(lowering_, write, {loop.var, as_int(loop.end).value()}, inside))
      return started;
    lowering_.context.note(stmt->span, "pipeline",
                           "T.ptx_cp_async copies at once, since its bytes are not proved to be aligned, and to lie "
                           "all inside the tensor or all outside");
    return Block{plain};
  }

  void describe(const Stmt& stmt, std::string_view how) const {
    const Copy& copy = as<AsyncCopy>(stmt)->copy;
    lowering_.context.note(
        stmt->span, "pipeline",
        fmt::format("'{}' goes to '{}' by {}", copy.source.buffer->name, copy.destination.buffer->name, how));
  }

  Lowering& lowering_;
  Plan& plan_;
  Kernel& kernel_;
  /// Why TMA cannot do a copy that was meant for it.
  std::unordered_map<Stmt, std::string> obstacles_;
  /// What the blocks of a cluster may not all run, or not with the same operands.
  std::unordered_set<Stmt> disputed_;
  Effects by_threads_;
  BufferSet by_cp_async_;
  bool stores_by_tma_ = false;
  bool signals_copies_ = false;
};

}  // namespace

void start_copies(Lowering& lowering) {
  if (lowering.plan.hand_scheduled) CopyStarter(lowering).run();
}

}  // namespace tw::gpu
