#include "ir/walk.h"
#include "targets/ascend/cores/hand_over.h"
#include "targets/ascend/cube/moves.h"

namespace tw::ascend {
namespace {

/// The steps that touch an operand.
struct OperandUses {
  /// Products, and moves to L0.
  StmtSet readers;
  /// What the cube core can write itself.
  StmtSet loads;
  bool has_scoped_load = false;
  bool vector_reads = false;
  bool vector_writes = false;
  /// The vector cores only copy to it and fill it.
  bool is_only_target = true;
  Span span;

  OperandUses(const Buffer& tile, const Kernel& kernel, const Job& job) {
    for (const Step& step : steps_of(kernel, job)) {
      if (step.effects.touches(tile)) add(step, tile);
    }
    visit_buffers(kernel.body, [&](const Buffer& buffer) { is_only_target &= buffer->owner != root(tile); });
  }

  void add(const Step& step, const Buffer& tile) {
    const bool writes = step.effects.writes.contains(root(tile));
    const auto* gemm = as<Gemm>(step.stmt);
    const std::optional<Move> move = as_move(step.stmt, step.facts);
    const Bank target = move ? move->destination.buffer->bank : Bank::Any;
    if (gemm != nullptr ? gemm->a.buffer == tile || gemm->b.buffer == tile
                        : (target == Bank::L0A || target == Bank::L0B) && move->source.buffer == tile) {
      readers.insert(step.stmt);
      if (!writes) return;
    }
    if (gemm == nullptr && is_cube_step(step, tile, Bank::L1)) {
      loads.insert(step.stmt);
      has_scoped_load |= step.scope.has_value();
      return;
    }
    if (!span) span = step.stmt->span;
    vector_writes |= writes;
    vector_reads |= step.effects.reads.contains(root(tile));
    is_only_target &= !vector_reads && (as<Copy>(step.stmt) != nullptr || as<Fill>(step.stmt) != nullptr);
  }
};

Block reading(const Stmt& reader, const Buffer& tile, const Buffer& twin) {
  const auto* gemm = as<Gemm>(reader);
  if (gemm == nullptr) return redirect({reader}, tile, twin);
  Gemm moved = *gemm;
  if (moved.a.buffer == tile) moved.a.buffer = twin;
  if (moved.b.buffer == tile) moved.b.buffer = twin;
  return {make_stmt(std::move(moved), reader->span)};
}

}  // namespace

Block place_operand(const Buffer& tile, const Kernel& kernel, const Job& job) {
  const OperandUses uses(tile, kernel, job);
  const bool is_cubes_alone = !uses.vector_reads && !uses.vector_writes;
  // What a scope keeps from either core is refused later, with the reason.
  if ((is_cubes_alone || uses.has_scoped_load) && !tile->owner) {
    return tile->bank == Bank::L1 ? kernel.body : redirect(kernel.body, tile, in_bank(tile, Bank::L1));
  }
  const Buffer twin = twin_in(Bank::L1, tile);
  const auto finish = [&](const Block& body) {
    const Block moved = replace(body, uses.readers, [&](const Stmt& reader) { return reading(reader, tile, twin); });
    return allocate_beside(moved, tile, twin);
  };
  const auto in_unified = [&](const Block& body) {
    return tile->bank == Bank::L1 && !tile->owner ? redirect(body, tile, in_bank(tile, Bank::Unified)) : body;
  };
  if (!uses.vector_writes && !tile->owner) {
    return in_unified(finish(replace(
        kernel.body, uses.loads, [&](const Stmt& load) { return Block{redirect({load}, tile, twin).front(), load}; })));
  }

  const Workspace workspace(tile, tile->dtype, uses.span ? uses.span : tile->span, kernel, job);
  // Vector cores that each write their own part meet in the workspace.
  const bool lives_in_workspace = !tile->owner && (uses.is_only_target || vector_cores_differ(kernel));
  const Block body = finish(update_before(kernel.body, tile, uses.readers, [&](const Span& span) {
    return for_each_matrix(tile, span, [&](const Region& matrix) {
      const Block copies = pass_through(workspace, matrix, twin, span);
      return lives_in_workspace ? Block{copies.back()} : copies;
    });
  }));
  if (!lives_in_workspace) return in_unified(body);
  return rewrite(redirect(body, tile, workspace.tensor, {workspace.seat}), [&](const Stmt& stmt) {
    const bool is_gone = as<Allocate>(stmt) != nullptr && as<Allocate>(stmt)->buffer == workspace.tensor;
    return is_gone ? std::optional(Block{}) : std::nullopt;
  });
}

}  // namespace tw::ascend
