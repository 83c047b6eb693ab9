#include "targets/gpu/build.h"
#include "targets/gpu/bulk_store.h"
#include "targets/gpu/passes.h"
#include "transform/expand_tiles.h"

namespace tw::gpu {
namespace {

/// Statements in the block once its unrolled loops are written out.
int64_t unrolled_size(const Block& block) {
  int64_t size = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    const bool unrolls = loop != nullptr && loop->kind != LoopKind::Serial && loop->kind != LoopKind::Pipelined;
    const int64_t copies = unrolls ? as_int(loop->end - loop->begin).value_or(1) : 1;
    ++size;
    for_each_block(stmt, [&](const Block& inner) { size += copies * unrolled_size(inner); });
  }
  return size;
}

/// Unrolls short loops that index local arrays, which stay in registers only if their indices are constants.
/// Keeps loops with large bodies rolled, since the CUDA compiler would spend minutes on their copies.
std::optional<Block> choose_unrolling(const Stmt& stmt) {
  constexpr int64_t kMostStatements = 2048;
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->kind != LoopKind::Serial) return std::nullopt;
  bool indexes_registers = false;
  visit_exprs(loop->body, [&](const Expr& expr) {
    indexes_registers |= expr->op == Op::Place && expr->buffer->scope == Scope::Local && uses(expr, loop->var);
  });
  const std::optional<int64_t> steps = as_int(loop->end - loop->begin);
  const int64_t size = unrolled_size(loop->body);
  const bool unrolls = indexes_registers && steps && *steps * size <= kMostStatements;
  if (!unrolls && size <= kMostStatements / 4) return std::nullopt;
  For marked = *loop;
  marked.kind = unrolls ? LoopKind::Unrolled : LoopKind::Pipelined;
  return Block{make_stmt(marked, stmt->span)};
}

class TileLowering {
 public:
  explicit TileLowering(Lowering& lowering) : lowering_(lowering), bulk_stores_(find_bulk_stores(lowering, true)) {}

  Block run() {
    const Kernel& kernel = lowering_.kernel;
    const Block body = lower_for(0, kernel.threads, kernel.body, lowering_.facts());
    // One thread for each map fetches it while the block sets up.
    for (int64_t map = 0; map < std::ssize(kernel.launch.tensor_maps); ++map) {
      prologue_.push_back(when(eq(kernel.thread, map * kWarp % kernel.threads),
                               {instruction(Opcode::PrefetchTensorMap, {integer(map)})}));
    }
    append(prologue_,
           rewrite(rewrite_exprs(body, [&](const Expr& expr) { return whole_in_registers(expr); }), choose_unrolling));
    return prologue_;
  }

 private:
  Block lower_for(int first_thread, int threads, const Block& block, const Facts& facts) {
    const Crew crew{lowering_, lowering_.kernel.thread - first_thread, threads, registers_};
    bool stores_in_bulk = false;
    Block result = lower(crew, block, facts, stores_in_bulk);
    if (stores_in_bulk) result.push_back(drain_bulk_stores(crew));
    return result;
  }

  Block lower(const Crew& crew, const Block& block, const Facts& outer, bool& stores_in_bulk) {
    return rewrite_with_facts(block, outer, [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
      if (const auto* role = as<Role>(stmt)) {
        return Block{map_blocks(stmt, [&](const Block& body) {
          return lower_for(role->first, role->count, body, facts.inside(stmt, body));
        })};
      }
      if (const auto* allocation = as<Allocate>(stmt);
          allocation != nullptr && allocation->buffer->scope == Scope::Fragment) {
        return lowering_.plan.fragments.contains(allocation->buffer)
                   ? Block{allocate(crew.registers_of(allocation->buffer))}
                   : Block{};
      }
      if (const auto* loop = as<Parallel>(stmt)) {
        const auto bulk = bulk_stores_.find(loop->vars[0]);
        std::optional<Block> stored =
            bulk != bulk_stores_.end() ? lower_bulk_store(crew, stmt, bulk->second, facts, prologue_) : std::nullopt;
        stores_in_bulk |= stored.has_value();
        return stored ? *stored : lower_parallel(crew, stmt, facts);
      }
      if (as<Copy>(stmt) != nullptr)
        return lower(crew, expand_tile_operation(lowering_.function, stmt, facts), facts, stores_in_bulk);
      if (as<Gemm>(stmt) != nullptr) return lower_product(crew, stmt, facts);
      if (as<Reduce>(stmt) != nullptr) return lower_reduction(crew, stmt);
      return std::nullopt;
    });
  }

  /// What is still a place in a fragment is one that every thread holds whole, or the operand of a pin.
  Expr whole_in_registers(const Expr& expr) {
    if (expr->op != Op::Place || expr->buffer->scope != Scope::Fragment) return expr;
    const Layout& layout = lowering_.plan.fragments.at(expr->buffer);
    if (layout.is_held_whole()) lowering_.plan.mirrored.insert(registers_.at(expr->buffer));
    const Expr index = register_of(layout, indices_of(expr));
    return place(registers_.at(expr->buffer), {index}, mask_of(expr));
  }

  Lowering& lowering_;
  std::unordered_map<Var, BulkStore, ExprHash> bulk_stores_;
  ByBuffer<Buffer> registers_;
  Block prologue_;
};

}  // namespace

const Buffer& Crew::registers_of(const Buffer& fragment) const {
  Buffer& local = registers[fragment];
  if (!local)
    local = make_tile(fragment->name, fragment->dtype, Scope::Local, {count(layout_of(fragment).registers)},
                      fragment->span);
  return local;
}

Buffer Crew::make_fragment(const std::string& name, DType dtype, const Layout& layout) const {
  Buffer fragment = make_tile(name, dtype, Scope::Fragment, layout.shape);
  lowering.plan.fragments[fragment] = layout;
  return fragment;
}

void lower_tiles(Lowering& lowering) {
  visit(lowering.kernel.body, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) lowering.plan.sequential_loops.insert(loop->var);
  });
  lowering.kernel.body = TileLowering(lowering).run();
}

}  // namespace tw::gpu
