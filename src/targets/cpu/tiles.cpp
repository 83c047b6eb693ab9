#include <algorithm>
#include <map>
#include <utility>

#include "ir/walk.h"
#include "targets/cpu/product.h"
#include "transform/expand_tiles.h"

namespace tw::cpu {
namespace {

using Lookaheads = std::unordered_map<const StmtNode*, Lookahead>;

/// Gives each product in the loop's body the boxes that the copies before it will load in the next iteration.
void plan_lookahead(const For& loop, Lookaheads& plans) {
  const DefinedVars inner(loop.body);
  const bool binds = holds<Bind>(loop.body);
  std::vector<Region> upcoming;
  visit(loop.body, [&](const Stmt& stmt) {
    if (as<Gemm>(stmt) != nullptr && !upcoming.empty()) {
      plans[stmt.get()] = {std::exchange(upcoming, {}), lt(loop.var + 1, loop.end)};
    }
    const auto* copy = as<Copy>(stmt);
    if (copy == nullptr || binds || loop.end->reads_memory) return;
    Region next = copy->source;
    if (next.buffer->scope != Scope::Global || next.corner.empty() || !is_int(next.buffer->strides.back(), 1)) return;
    if (std::ranges::any_of(next.corner, [&](const Expr& index) { return inner.may_change(index); })) return;
    for (Expr& index : next.corner) index = substitute(index, {{loop.var, loop.var + 1}});
    if (next.corner != copy->source.corner) upcoming.push_back(next);
  });
}

/// The global matrix that the statement copies to a whole tile as it is, if it does.
std::optional<Matrix> loaded_matrix(const Stmt& stmt) {
  const auto* copy = as<Copy>(stmt);
  if (copy == nullptr) return std::nullopt;
  const Region& source = copy->source;
  const Region& tile = copy->destination;
  const bool is_plain = source.buffer->scope == Scope::Global && tile.buffer->scope != Scope::Global &&
                        !tile.buffer->owner && tile.is_whole() && source.buffer->dtype == tile.buffer->dtype &&
                        copy->fallback == constant({source.buffer->dtype, 0}) && !operands_read_memory(stmt);
  std::vector<size_t> axes;
  for (size_t d = 0; d < source.extents.size(); ++d) {
    if (source.extents[d] != 1) axes.push_back(d);
  }
  if (!is_plain || axes.size() != 2) return std::nullopt;
  return Matrix{source, axes[0], axes[1]};
}

/// The tiles that need not exist: only products read them, and could as well read the tensor that they came from.
class PassingTiles {
 public:
  PassingTiles(const Function& function, const Block& body) : function_(function) { scan(body); }

  [[nodiscard]] bool has(const Buffer& tile) const { return loaded_.contains(tile) && !needed_.contains(tile); }

 private:
  void scan(const Block& block) {
    // Each tile that still equals its source, with that tensor.
    std::map<Buffer, Buffer, ByCreation> fresh;
    for (const Stmt& stmt : block) {
      if (const std::optional<Matrix> source = loaded_matrix(stmt)) {
        loaded_.insert(as<Copy>(stmt)->destination.buffer);
        fresh[as<Copy>(stmt)->destination.buffer] = root(source->buffer());
        continue;
      }
      const Gemm* gemm = has_micro_kernel(stmt) ? as<Gemm>(stmt) : nullptr;
      for_each_region(stmt, [&](const Region& region) {
        const bool passes =
            gemm != nullptr && region.buffer != gemm->c.buffer && region.is_whole() && fresh.contains(region.buffer);
        if (!passes) needed_.insert(root(region.buffer));
      });
      for_each_expr(stmt, [&](const Expr& expr) { needed_.merge(effects_of(expr).touched()); });
      for_each_block(stmt, [&](const Block& inner) { scan(inner); });
      if (fresh.empty()) continue;
      const Effects effects = effects_of(stmt);
      // After a wait, other blocks may have changed the tensor.
      const bool may_wait =
          effects.observable || !effects.atomics.empty() || any_of(Block{stmt}, [](const Stmt& inner) {
            return as<GridBarrier>(inner) != nullptr || as<While>(inner) != nullptr;
          });
      std::erase_if(fresh, [&](const auto& entry) {
        const auto loads_again = [&](const Stmt& inner) {
          return as<Copy>(inner) != nullptr && as<Copy>(inner)->destination.buffer == entry.first;
        };
        return may_wait || may_alias(function_, entry.second, effects.writes) || any_of(Block{stmt}, loads_again);
      });
    }
  }

  const Function& function_;
  BufferSet loaded_;
  BufferSet needed_;
};

class TileLowering {
 public:
  TileLowering(const Kernel& kernel, const Job& job)
      : job_(job), passing_(job.function, kernel.body), tables_(find_row_tables(kernel, job)) {}

  /// The kernel's body without the loops that its products will run.
  Block take_epilogues(const Block& body) {
    Block rest;
    for (size_t index = 0; index < body.size(); ++index) {
      rest.push_back(body[index]);
      if (const auto found = find_epilogue(job_.function, body, index)) {
        epilogues_.emplace(found->first.get(), found->second);
        ++index;
      }
    }
    return rest;
  }

  Block run(const Block& block, const Facts& outer) {
    return rewrite_with_facts(block, outer, [&](const Stmt& stmt, const Facts& facts) { return lower(stmt, facts); });
  }

 private:
  /// The innermost loop around the statement that is being lowered.
  struct Loop {
    /// What it writes or allocates.
    BufferSet changing;
    Block before;
  };

  std::optional<Block> lower(const Stmt& stmt, const Facts& facts) {
    if (const auto* allocation = as<Allocate>(stmt);
        allocation != nullptr && (passing_.has(allocation->buffer) || tables_.contains(allocation->buffer)))
      return Block{};
    for (const auto& [tile, table] : tables_) {
      if (table.gather == stmt) return table.fill;
    }
    if (const auto* copy = as<Copy>(stmt); copy != nullptr && passing_.has(copy->destination.buffer)) {
      sources_.insert_or_assign(copy->destination.buffer, loaded_matrix(stmt).value());
      return Block{};
    }
    if (as<For>(stmt) != nullptr &&
        any_of(as<For>(stmt)->body, [](const Stmt& inner) { return has_micro_kernel(inner); }))
      return lower_loop(stmt, facts);
    if (!has_region(stmt)) return std::nullopt;
    std::optional<Block> fast;
    if (as<Gemm>(stmt) != nullptr) fast = lower_gemm(stmt, facts);
    return fast ? *fast : expand_tile_operation(job_.function, stmt, facts);
  }

  Block lower_loop(const Stmt& stmt, const Facts& facts) {
    plan_lookahead(*as<For>(stmt), lookaheads_);
    Loop loop{effects_of(stmt).writes, {}};
    visit(Block{stmt}, [&](const Stmt& inner) {
      if (const auto* allocation = as<Allocate>(inner)) loop.changing.insert(allocation->buffer);
    });
    Loop* outer = std::exchange(loop_, &loop);
    const Stmt lowered = map_blocks(stmt, [&](const Block& body) {
      Block step = carry_long_sums(stmt, facts, loop.before);
      append(step, run(body, facts.inside(stmt, body)));
      return step;
    });
    loop_ = outer;
    loop.before.push_back(lowered);
    return loop.before;
  }

  [[nodiscard]] Matrix operand(const Region& region, bool transposed) const {
    return (passing_.has(region.buffer) ? sources_.at(region.buffer) : Matrix::of(region)).transposed(transposed);
  }

  std::optional<Block> lower_gemm(const Stmt& stmt, const Facts& facts) {
    if (std::string why; !has_micro_kernel(stmt, &why)) {
      job_.context.note(stmt->span, "gemm", why);
      return std::nullopt;
    }
    Block result;
    const Stmt stable = map_exprs(stmt, [&](const Expr& expr) {
      if (!expr->reads_memory) return expr;
      Var var = make_var("operand", expr->dtype);
      result.push_back(make_stmt(Let{var, expr}));
      return var;
    });
    const Gemm& gemm = *as<Gemm>(stable);
    Product product{operand(gemm.a, gemm.transpose_a),
                    operand(gemm.b, gemm.transpose_b),
                    Matrix::of(gemm.c),
                    gemm.clear,
                    stmt->span,
                    std::exchange(lookaheads_[stmt.get()], {})};
    if (loop_ != nullptr && !product.b.is_global() && gemm.b.is_whole() &&
        !loop_->changing.contains(root(gemm.b.buffer)))
      product.before_loop = &loop_->before;
    if (const auto table = tables_.find(gemm.a.buffer); table != tables_.end()) product.rows_of_a = &table->second;
    if (const auto taken = epilogues_.extract(stmt.get())) product.epilogue = taken.mapped();
    append(result, lower_product(product, facts, job_));
    // A scope of its own lets the next product use the same memory.
    return scoped(result);
  }

  const Job& job_;
  PassingTiles passing_;
  RowTables tables_;
  /// Of each passing tile, by its latest copy.
  std::map<Buffer, Matrix, ByCreation> sources_;
  Lookaheads lookaheads_;
  std::unordered_map<const StmtNode*, Epilogue> epilogues_;
  Loop* loop_ = nullptr;
};

}  // namespace

Kernel lower_tiles(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  TileLowering lowering(kernel, job);
  result.body = lowering.run(lowering.take_epilogues(kernel.body), Facts(job.function, kernel));
  // With one thread, a fragment is just a tile.
  BufferSet fragments;
  visit(result.body, [&](const Stmt& stmt) {
    const auto* allocation = as<Allocate>(stmt);
    if (allocation != nullptr && allocation->buffer->scope == Scope::Fragment) fragments.insert(allocation->buffer);
  });
  result.body = move_to_shared(result.body, fragments);
  return result;
}

}  // namespace tw::cpu
